/* Peeks through one session's messages, a page at a time. */
#include "base/units.h"
#include "nimbus/job.h"
#include "servicebus/wire.h"

enum {
    PAGE_MESSAGES = 32 /* most scans end early, and the broker bills each message */
};

static void ask(tg_nimbus_job *job);

static void ask_again(tg_timer *timer)
{
    ask(TG_CONTAINER_OF(timer, tg_nimbus_job, timer));
}

static void read_message(tg_nimbus_job *job, tg_bytes encoded)
{
    tg_nimbus_scan *scan = &job->scan;
    tg_message message = {0};
    tg_nimbus_inbound seen = {0};
    if (tg_message_parse(&message, encoded, NULL)) {
        tg_nimbus_inbound_skim(&seen, &message);
        if (seen.sequence_number >= scan->from && seen.sequence_number < INT64_MAX) {
            scan->from = seen.sequence_number + 1;
            scan->was_stopped =
                tg_bytes_equal(seen.session_id, job->in.session_id) && !scan->visit(job, &seen);
        }
    }
    tg_message_fini(&message);
}

static void peeked(void *context, tg_value page, const tg_error *error)
{
    tg_nimbus_job *job = context;
    tg_nimbus_scan *scan = &job->scan;
    job->call = NULL;
    if (error) {
        /* A broker may show a session only to its holder, but shows everyone the whole entity. */
        scan->is_unfiltered |= error->code == TG_ERROR_LOCK_LOST ||
                               error->code == TG_ERROR_LOCKED ||
                               error->code == TG_ERROR_NOT_ALLOWED;
        const uint64_t wait_ns = tg_nimbus_back_off(job, ask_again);
        tg_log_write(job->nimbus->stage.host.log, TG_LOG_WARNING, "replay_stalled",
                     "Session %.*s waits %s, as its parked events cannot be looked for: %s",
                     TG_BYTES_ARGS(job->in.session_id), tg_wait_text(wait_ns).text, error->text);
        return;
    }
    const int64_t asked_from = scan->from;
    tg_items items = tg_value_items(page);
    for (tg_value item; !scan->was_stopped && tg_items_next(&items, &item);)
        read_message(job, tg_value_find(item, "message").bytes);
    /* A short page is not the end: the broker also limits a page by its size. */
    if (scan->was_stopped || scan->from == asked_from)
        scan->done(job);
    else
        ask(job);
}

static void ask(tg_nimbus_job *job)
{
    const tg_nimbus_scan *scan = &job->scan;
    job->call =
        tg_sb_peek(scan->management, &(tg_sb_caller){.done = peeked, .context = job}, scan->from,
                   PAGE_MESSAGES, scan->is_unfiltered ? (tg_bytes){0} : job->in.session_id);
}

void tg_nimbus_start_scan(tg_nimbus_job *job, tg_nimbus_scan scan)
{
    job->scan = scan;
    job->failures = 0;
    ask(job);
}
