#include "broker/switches.h"

#include "base/flags.h"
#include "base/units.h"
#include "broker/address.h"

#define FLAG(field) BROKER_SWITCH_FLAG, offsetof(broker_switches, field)
#define DURATION(field) BROKER_SWITCH_DURATION, offsetof(broker_switches, field)
#define NUMBER(field) BROKER_SWITCH_NUMBER, offsetof(broker_switches, field)

const broker_switch broker_switch_table[] = {
    {"release-counts", FLAG(release_counts), "A release raises the delivery count"},
    {"release-to-back", FLAG(release_to_back),
     "A released message goes to the back, unless it is in a session"},
    {"defer-is-free", FLAG(defer_is_free), "Deferring does not raise the delivery count"},
    {"detach-frees-locks", FLAG(detach_frees_locks),
     "A detach returns unsettled messages at once and uncounted"},
    {"loss-frees-locks", FLAG(loss_frees_locks),
     "Losing a connection returns its unsettled messages at once"},
    {"loss-is-free", FLAG(loss_is_free), "Losing a connection does not raise delivery counts"},
    {"stale-token-spares-batch", FLAG(stale_token_spares_batch),
     "renew-lock renews the live locks of a batch, and dates the others 1970"},
    {"partitioned", FLAG(partitioned),
     "Entities have 16 partitions: a receive locks a message in each"},
    {"less-credit-stops", FLAG(less_credit_stops),
     "A flow with less credit stops messages from being locked, as a drain does"},
    {"settle-when-throttled", FLAG(settle_when_throttled), "Throttling lets settlements through"},
    {"links-remember-locks", FLAG(links_remember_locks),
     "A link still settles a message that it delivered over 17 minutes ago"},
    {"session-close-counts", FLAG(session_close_counts),
     "Closing a session raises the counts of its unsettled messages"},
    {"session-loss-counts", FLAG(session_loss_counts),
     "Losing a connection raises the counts in its sessions"},
    {"session-loss-keeps-lock", FLAG(session_loss_keeps_lock),
     "A lost connection's sessions stay locked until they expire"},
    {"hold-empty-session", FLAG(hold_empty_session),
     "A named session is not granted until it has a message"},
    {"described-session-filter", FLAG(described_session_filter),
     "The granted session's id comes as a described value"},
    {"silent-session-expiry", FLAG(silent_session_expiry),
     "A link stays attached when its session lock expires"},
    {"empty-is-not-found", FLAG(empty_is_not_found),
     "An empty peek or list of sessions is answered with 404"},
    {"token-per-link", FLAG(token_per_link),
     "Each sender and receiver needs a put-token of its own"},
    {"pending-detach-drops", FLAG(pending_detach_drops),
     "Detaching a link that still waits for a session drops the connection"},
    {"no-update-disposition", FLAG(no_update_disposition), "$management settles nothing"},
    {"schedule-ignored", FLAG(schedule_ignored), "A scheduled message is enqueued at once"},
    {"ttl-from-sending", FLAG(ttl_from_sending),
     "A scheduled message's time to live runs while it waits"},
    {"duplicates-by-body", FLAG(duplicates_by_body),
     "Duplicate detection goes by the body, not the id"},
    {"drain-unanswered", FLAG(drain_unanswered), "A drain is never answered"},
    {"drain-delay", DURATION(drain_delay_ns), "A drain is answered this late"},
    {"swap-status-keys", FLAG(swap_status_keys),
     "$cbs answers with statusCode, and $management with status-code"},
    {"replies-unsettled", FLAG(replies_unsettled), "Replies to requests are sent unsettled"},
    {"split-dispositions", FLAG(split_dispositions),
     "Each settlement is confirmed in its own frame"},
    {"reorder-dispositions", FLAG(reorder_dispositions),
     "Settlements that arrive together are confirmed one by one, last first"},
    {"lock-token-annotation", FLAG(lock_token_annotation),
     "Deliveries carry x-opt-lock-token as a delivery annotation"},
    {"idle-despite-credit", FLAG(idle_despite_credit),
     "An idle receiver is detached even if it has credit"},
    {"echo-flow-period", DURATION(echo_flow_period_ns),
     "New connections get a flow with no handle and echo set, this often"},
    {"max-frame-size", NUMBER(max_frame_size), "The largest frame taken (64KiB; plain, 1MiB)"},
    {"max-message-size", NUMBER(max_message_size),
     "The largest message taken (256KiB; plain, 128MiB)"},
    {"operations-per-second", NUMBER(operations_per_second),
     "Messages sent or delivered, and requests, after which the second is throttled"},
    {"idle-timeout", DURATION(idle_timeout_ns),
     "The idle-time-out offered (2m); a client that is silent twice as long is dropped"},
    {"token-deadline", DURATION(token_deadline_ns), "A connection needs a token this soon (20s)"},
    {"first-link", DURATION(first_link_ns),
     "A connection needs a link to an entity this soon (1m)"},
    {"connection-idle", DURATION(connection_idle_ns),
     "A connection is closed this long after its last link to an entity (5m)"},
    {"link-idle", DURATION(link_idle_ns), "A link is detached when unused this long (10m)"},
    {"session-wait", DURATION(session_wait_ns),
     "The longest that an attach waits for a session (65s)"},
    {0},
};

bool broker_switch_store(broker_switches *switches, const broker_switch *entry, tg_bytes text,
                         tg_error *error)
{
    void *field = (char *)switches + entry->offset;
    switch (entry->kind) {
    case BROKER_SWITCH_FLAG:
        return tg_switch_parse(text, field, error);
    case BROKER_SWITCH_DURATION:
        return tg_duration_parse(text, field, error);
    default:
        return tg_count_parse(text, field, NULL) || tg_size_parse(text, field, error);
    }
}

bool broker_switch_set(broker_switches *switches, const char *assignment, tg_error *error)
{
    tg_bytes value = tg_bytes_of(assignment);
    tg_bytes name = tg_bytes_trim(tg_bytes_take_until(&value, "="));
    const broker_switch *entry = broker_switch_table;
    while (entry->name && !tg_flag_name_is(name, entry->name))
        entry++;
    if (!entry->name)
        return tg_fail(error, TG_ERROR_INVALID, "the broker has no switch '%.*s'",
                       TG_BYTES_ARGS(name));
    if (entry->kind == BROKER_SWITCH_FLAG && !strchr(assignment, '='))
        value = TG_LITERAL("on");
    tg_error cause;
    return broker_switch_store(switches, entry, tg_bytes_trim(value), &cause) ||
           tg_fail(error, TG_ERROR_INVALID, "%s: %s", entry->name, cause.text);
}
