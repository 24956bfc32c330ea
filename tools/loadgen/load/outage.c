#include "load/outage.h"

#include "base/units.h"

#include <stdlib.h>

bool lg_fault_parse(tg_bytes text, lg_fault *fault, tg_error *error)
{
    text = tg_bytes_trim(text);
    uint64_t status;
    if (tg_bytes_is_nocase(text, "refuse"))
        *fault = LG_FAULT_REFUSE;
    else if (tg_bytes_is_nocase(text, "hang"))
        *fault = LG_FAULT_HANG;
    else if (tg_bytes_is_nocase(text, "reset"))
        *fault = LG_FAULT_RESET;
    else if (tg_count_parse(text, &status, NULL) && status >= 300 && status <= 599)
        *fault = (lg_fault)status;
    else
        return tg_fail(error, TG_ERROR_INVALID,
                       "\"%.*s\" is no fault; use a status from 300 to 599, refuse, hang or reset",
                       TG_BYTES_ARGS(text));
    return true;
}

bool lg_script_add(lg_script *script, tg_bytes text, tg_error *error)
{
    tg_bytes fault = text;
    tg_bytes period = tg_bytes_take_until(&fault, "=");
    tg_bytes span = tg_bytes_take_until(&period, "/");
    const tg_bytes start = tg_bytes_take_until(&span, "+");
    if (!fault.data || !span.data)
        return tg_fail(error, TG_ERROR_INVALID,
                       "\"%.*s\" is not START+SPAN[/PERIOD]=FAULT, such as 2s+5s=500",
                       TG_BYTES_ARGS(text));
    lg_outage outage = {0};
    if (!tg_duration_parse(start, &outage.start_ns, error) ||
        !tg_duration_parse(span, &outage.span_ns, error) ||
        (period.data && !tg_duration_parse(period, &outage.period_ns, error)) ||
        !lg_fault_parse(fault, &outage.fault, error))
        return false;
    if (outage.start_ns > LG_LONGEST_NS || outage.span_ns > LG_LONGEST_NS ||
        outage.period_ns > LG_LONGEST_NS)
        return tg_fail(error, TG_ERROR_INVALID, "each time may be a year at most");
    if (outage.span_ns == 0 || (period.data && outage.period_ns <= outage.span_ns))
        return tg_fail(error, TG_ERROR_INVALID, "the span must be above 0 and below the period");
    script->outages = tg_realloc(script->outages, script->count + 1, sizeof outage);
    script->outages[script->count++] = outage;
    return true;
}

void lg_script_fini(lg_script *script)
{
    free(script->outages);
    *script = (lg_script){0};
}

static bool is_on(const lg_outage *outage, uint64_t elapsed_ns, uint64_t *until_ns)
{
    uint64_t began_ns = outage->start_ns;
    if (elapsed_ns < began_ns) {
        *until_ns = began_ns;
        return false;
    }
    if (outage->period_ns)
        began_ns = elapsed_ns - (elapsed_ns - began_ns) % outage->period_ns;
    if (elapsed_ns < began_ns + outage->span_ns) {
        *until_ns = began_ns + outage->span_ns;
        return true;
    }
    *until_ns = outage->period_ns ? began_ns + outage->period_ns : TG_NEVER;
    return false;
}

lg_fault lg_script_at(const lg_script *script, uint64_t elapsed_ns, uint64_t *until_ns)
{
    *until_ns = TG_NEVER;
    for (size_t i = 0; i < script->count; i++) {
        uint64_t change_ns;
        const bool on = is_on(&script->outages[i], elapsed_ns, &change_ns);
        *until_ns = TG_MIN(*until_ns, change_ns);
        if (on)
            return script->outages[i].fault;
    }
    return LG_FAULT_NONE;
}
