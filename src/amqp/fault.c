/* AMQP errors: reading, writing, and what each condition means to us. */
#include "amqp/frame.h"
#include "base/url.h"

#include <stdlib.h>

enum {
    CONDITION_MAX = 128
};

static const struct {
    const char *condition;
    tg_error_code code;
} meanings[] = {
    {"amqp:unauthorized-access", TG_ERROR_RIGHTS},
    {"amqp:not-found", TG_ERROR_NOT_FOUND},
    {"amqp:resource-deleted", TG_ERROR_NOT_FOUND},
    {"amqp:resource-locked", TG_ERROR_LOCKED},
    {"amqp:not-allowed", TG_ERROR_NOT_ALLOWED},
    {"amqp:not-implemented", TG_ERROR_NOT_ALLOWED},
    {"amqp:invalid-field", TG_ERROR_NOT_ALLOWED},
    {"amqp:link:message-size-exceeded", TG_ERROR_NOT_ALLOWED},
    {"com.microsoft:argument-error", TG_ERROR_NOT_ALLOWED},
    {"com.microsoft:argument-out-of-range", TG_ERROR_NOT_ALLOWED},
    {"com.microsoft:message-not-found", TG_ERROR_NOT_ALLOWED},
    {"com.microsoft:auth-failed", TG_ERROR_CREDENTIALS},
    {"com.microsoft:entity-disabled", TG_ERROR_DISABLED},
    {"com.microsoft:server-busy", TG_ERROR_THROTTLED},
    {"com.microsoft:timeout", TG_ERROR_TIMEOUT},
    {"com.microsoft:session-cannot-be-locked", TG_ERROR_LOCKED},
    {"com.microsoft:message-lock-lost", TG_ERROR_LOCK_LOST},
    {"com.microsoft:session-lock-lost", TG_ERROR_LOCK_LOST},
};

tg_amqp_redirect tg_amqp_fault_redirect(const tg_amqp_fault *fault)
{
    tg_amqp_redirect redirect = {0};
    if (!tg_bytes_is(fault->condition, "amqp:connection:redirect") &&
        !tg_bytes_is(fault->condition, "amqp:link:redirect"))
        return redirect;
    const tg_value info = tg_value_decode(fault->info);
    (void)tg_value_text(tg_value_find(info, "network-host"), redirect.host, sizeof redirect.host);
    (void)tg_value_text(tg_value_find(info, "hostname"), redirect.hostname,
                        sizeof redirect.hostname);
    const tg_value port = tg_value_find(info, "port");
    if ((port.type == TG_TYPE_UINT || port.type == TG_TYPE_INT) && port.as.u64 <= UINT16_MAX)
        redirect.port = (uint16_t)port.as.u64;
    return redirect;
}

/* A hint to add to the peer's error text, or "". For free(). */
static char *remark_on(const tg_amqp_fault *fault)
{
    const tg_amqp_redirect redirect = tg_amqp_fault_redirect(fault);
    if (*redirect.host) {
        char *target = tg_url_authority(redirect.host, redirect.port);
        char *remark = tg_format(" to %s", target);
        free(target);
        return remark;
    }
    const bool is_unescaped =
        tg_bytes_starts_with(fault->description, "Attach refused: {bad_address");
    return tg_strdup(is_unescaped ? " (write /queues/NAME, and percent-encode any space, /, % or "
                                    "letter beyond ASCII in NAME, as in /queues/a%20b%2Fc)"
                                  : "");
}

tg_error tg_amqp_fault_error(const tg_amqp_fault *fault)
{
    tg_error error = {.code = TG_ERROR_BROKER};
    for (size_t i = 0; i < TG_COUNT_OF(meanings); i++) {
        if (tg_bytes_is(fault->condition, meanings[i].condition))
            error.code = meanings[i].code;
    }
    const tg_bytes condition = fault->condition.data ? tg_bytes_cut(fault->condition, CONDITION_MAX)
                                                     : TG_LITERAL("no reason given");
    char *remark = remark_on(fault);
    const tg_bytes description = tg_bytes_cut(
        fault->description, sizeof error.text - sizeof ": " - condition.len - strlen(remark));
    tg_fail(&error, error.code, "%.*s%s%s%.*s", TG_BYTES_ARGS(condition), remark,
            description.len > 0 ? ": " : "", TG_BYTES_ARGS(description));
    free(remark);
    return error;
}

tg_amqp_fault tg_fault_fit(const tg_amqp_fault *fault, size_t frame_size)
{
    tg_amqp_fault fitted = {.condition = tg_bytes_cut(fault->condition, CONDITION_MAX)};
    size_t room = frame_size - TG_FRAME_OVERHEAD - fitted.condition.len;
    if (fault->info.len <= room) {
        fitted.info = fault->info;
        room -= fault->info.len;
    }
    fitted.description = tg_bytes_cut(fault->description, room);
    return fitted;
}

static tg_bytes read_text(tg_fields *fields)
{
    const tg_value value = tg_value_decode(tg_fields_encoded(fields));
    if (tg_value_is_text(value))
        return value.bytes;
    if (value.type != TG_TYPE_NULL)
        tg_fields_spoil(fields);
    return (tg_bytes){0};
}

bool tg_fault_read(tg_bytes encoded, tg_amqp_fault *fault)
{
    *fault = (tg_amqp_fault){0};
    if (!encoded.data)
        return true;
    tg_fields fields = tg_fields_of(encoded);
    fault->condition = read_text(&fields);
    fault->description = read_text(&fields);
    fault->info = tg_fields_encoded(&fields);
    /* An absent condition means no error to our callers, so an error without one gets a default. */
    if (!fault->condition.data)
        fault->condition = TG_LITERAL("amqp:internal-error");
    return fields.descriptor == TG_DESCRIPTOR_ERROR && tg_fields_ok(&fields);
}

void tg_data_put_fault(pn_data_t *data, const tg_amqp_fault *fault)
{
    if (!fault || !fault->condition.data) {
        pn_data_put_null(data);
        return;
    }
    tg_data_enter_list(data, TG_DESCRIPTOR_ERROR);
    pn_data_put_symbol(data, tg_pn_bytes(fault->condition));
    tg_data_put_string(data, fault->description);
    tg_data_put_encoded(data, fault->info);
    tg_data_exit_list(data);
}
