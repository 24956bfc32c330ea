#include "handlers/http_format.h"

#include "handlers/batch_json.h"
#include "handlers/cloudevents.h"
#include "handlers/dapr.h"

static bool write_array(tg_buf *out, tg_delivery *call, const tg_http_target *target,
                        tg_random *random)
{
    (void)random;
    return tg_batch_append_json(out, call, target->shown, target->json_bodies);
}

static bool write_events(tg_buf *out, tg_delivery *call, const tg_http_target *target,
                         tg_random *random)
{
    (void)target;
    for (size_t i = 0; i < tg_batch_size(call); i++) {
        tg_buf_append(out, (tg_bytes){i ? "," : "[", 1});
        if (!tg_cloudevent_append_json(out, call, tg_batch_item(call, i), TG_WRAP_BY_CONTENT_TYPE,
                                       random))
            return false;
    }
    tg_buf_append(out, TG_LITERAL("]"));
    return true;
}

const tg_http_format *tg_http_format_for(const tg_builtin_config *config)
{
    static const tg_http_format plain = {.has_message_headers = true};
    static const tg_http_format array = {.content_type = "application/json",
                                         .write_body = write_array,
                                         .read_reply = tg_batch_read_results};
    static const tg_http_format event = {.has_message_headers = true, .has_event_headers = true};
    static const tg_http_format events = {.content_type = "application/cloudevents-batch+json",
                                          .write_body = write_events,
                                          .read_reply = tg_batch_read_results};
    static const tg_http_format *const formats[][2] = {
        [TG_PROTOCOL_PLAIN] = {&plain, &array},
        [TG_PROTOCOL_JSON] = {&array, &array},
        [TG_PROTOCOL_CLOUDEVENTS] = {&event, &events},
        [TG_PROTOCOL_DAPR] = {&tg_dapr_format, &tg_dapr_bulk_format},
    };
    return formats[config->protocol][config->batches];
}
