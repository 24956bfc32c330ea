/* Service Bus: peek-lock, sessions, and settlements that the broker confirms. */
#include "brokers/broker.h"
#include "brokers/release_watch.h"
#include "servicebus/wire.h"

#include <stdlib.h>

enum {
    PARTITIONS = 16,
    PARTITION_SHIFT = 48, /* a sequence number begins with its partition */
};

/* A copy would reach a topic's other subscribers, lose its place in a session, or be refused by a
 * dead-letter queue. */
static const char *copy_address_of(const tg_entity *entity)
{
    const tg_policy *policy = entity->policy;
    if (policy->sessions || policy->retry_hold)
        return NULL;
    if (policy->retry_queue)
        return policy->retry_queue;
    const bool is_queue = !tg_sb_is_subscription(entity->address) && entity->keeps_rejected;
    return is_queue ? entity->address : NULL;
}

static void open_entity(tg_entity *entity)
{
    entity->address_hash = tg_bytes_hash(tg_bytes_of(entity->address), 0);
    entity->keeps_rejected = !tg_sb_is_dead_letter_queue(entity->address);
    entity->copy_address = copy_address_of(entity);
    entity->owns_management = !entity->management;
    if (entity->owns_management)
        entity->management = tg_sb_management_new(entity->client, entity->address);
    tg_locks_init(&entity->locks, tg_amqp_client_settings(entity->client)->sched);
}

static void close_entity(tg_entity *entity)
{
    tg_locks_fini(&entity->locks);
    if (entity->owns_management)
        tg_sb_management_free(entity->management);
}

static const char *advise(const tg_entity *entity, tg_error_code code)
{
    const bool is_users = entity->owns_management; /* a stage lends its own sources theirs */
    switch (code) {
    case TG_ERROR_NOT_FOUND:
        return is_users ? "check --source, or create the entity" : "create the entity";
    case TG_ERROR_CREDENTIALS:
        return "check the credentials";
    case TG_ERROR_RIGHTS:
        return "grant the Listen right, or the Data Receiver role";
    case TG_ERROR_NOT_ALLOWED:
        if (!is_users)
            return "check whether the entity should require sessions";
        return entity->policy->sessions ? "if the entity has no sessions, leave out --sessions"
                                        : "if the entity requires sessions, add --sessions; if it "
                                          "is a topic, name a subscription";
    default:
        return NULL;
    }
}

/* On a partitioned entity, a receive locks a message in each partition, and those that we have no
 * credit for lose a delivery. So credit there rises by at least the number of partitions, and
 * nothing is handed back: each new fetch could cost other messages a delivery. */
static bool hands_back_free(const tg_entity *entity)
{
    return entity->least_grant == 0 && !tg_release_watch_has_seen_charge(entity->releases);
}

static uint32_t charged(const tg_message *message)
{
    return (uint32_t)tg_message_field(message, TG_FIELD_DELIVERY_COUNT).as.u64;
}

static void describe_link(const tg_broker_link *link, const char *session_id,
                          tg_amqp_attach *attach, tg_buf *scratch)
{
    tg_sb_receiver_attach(attach, scratch, link->entity->address, link->is_session,
                          tg_bytes_of(session_id),
                          tg_amqp_client_settings(link->entity->client)->timeout_ns);
}

static void state_read(void *context, tg_value state, const tg_error *error)
{
    tg_broker_link *link = context;
    link->state_read = NULL;
    if (error) {
        link->entity->events->link_failed(link, error);
        return;
    }
    if (state.type == TG_TYPE_BINARY)
        tg_buf_append(&link->state.bytes, state.bytes);
    link->entity->events->usable(link, NULL);
}

static tg_sb_call *save_state(tg_broker_link *link,
                              void (*done)(void *context, tg_value result, const tg_error *error),
                              void *context)
{
    const tg_sb_caller caller = {tg_broker_link_name(link), done, context};
    link->state.is_changed = false;
    return tg_sb_call_persist(
        tg_sb_set_session_state(link->entity->management, &caller, tg_buf_bytes(&link->session_id),
                                (tg_bytes){link->state.bytes.data, link->state.bytes.len}));
}

/* A lock can end without a word. Requests name only the session, so a link that went on as before
 * would renew the new lock, and overwrite the state that is kept under it. */
static void become_holder(tg_broker_link *link, tg_bytes session_id)
{
    tg_entity *entity = link->entity;
    tg_buf_append(&link->session_id, session_id);
    const tg_bytes key = tg_buf_bytes(&link->session_id);
    tg_broker_link *former = NULL;
    HASH_FIND(by_session, entity->sessions, key.data, (unsigned)key.len, former);
    if (former)
        entity->events->link_failed(
            former, &(tg_error){TG_ERROR_LOCK_LOST, "the broker has granted it anew"});
    HASH_ADD_KEYPTR(by_session, entity->sessions, key.data, (unsigned)key.len, link);
}

static bool link_granted(tg_broker_link *link, const tg_amqp_attach *reply, tg_error *error)
{
    tg_entity *entity = link->entity;
    if (!link->is_session)
        return true;
    tg_bytes session_id;
    int64_t locked_until_ms = 0;
    if (!tg_sb_granted_session(reply, &session_id, &locked_until_ms))
        return tg_fail(error, TG_ERROR_BROKER, "the broker attached without granting a session");
    become_holder(link, session_id);
    tg_list_init(&link->after_request);
    link->lock.link = link;
    tg_lock_begin(&link->lock, locked_until_ms, 0);
    tg_lock_keep(&link->lock);
    if (entity->reads_session_state)
        link->state_read = tg_sb_get_session_state(
            entity->management, &(tg_sb_caller){tg_broker_link_name(link), state_read, link},
            session_id);
    return true;
}

static void link_lost(tg_broker_link *link)
{
    tg_lock_forget(&link->lock);
    if (link->state_read)
        tg_sb_call_cancel(link->state_read);
    link->state_read = NULL;
    if (link->by_session.tbl)
        HASH_DELETE(by_session, link->entity->sessions, link);
    link->by_session = (UT_hash_handle){0};
}

static void arrived(tg_receipt *receipt, const tg_message *message, tg_bytes tag)
{
    const tg_broker_link *link = receipt->lock.link;
    const tg_sb_stamps stamps = tg_sb_stamps_of(message);
    receipt->sequence_number = stamps.sequence_number;
    receipt->proposed = TG_AMQP_NO_OUTCOME;
    receipt->was_on_link = false;
    if (TG_UNLIKELY(!tg_sb_lock_token_of(tag, &receipt->token)))
        receipt->token = (tg_sb_lock_token){0};
    tg_locks_note_age(&link->entity->locks, stamps.enqueued_ms);
    if (!link->is_session) {
        tg_lock_begin(&receipt->lock, stamps.locked_until_ms, stamps.enqueued_ms);
        if (TG_UNLIKELY(stamps.sequence_number >> PARTITION_SHIFT != 0))
            link->entity->least_grant = PARTITIONS;
    }
    if (TG_UNLIKELY(tg_release_watch_is_waiting(link->entity->releases)) &&
        tg_release_watch_finds_charge(link->entity->releases, tg_receipt_key(receipt),
                                      charged(message)))
        tg_log_write(link->entity->log, TG_LOG_ERROR, "hand_back_counts",
                     "Message number %lld of %s was handed back and has returned with a higher "
                     "delivery count. Handing back is not free on this broker, so from now on "
                     "messages are held while the circuit is open",
                     (long long)stamps.sequence_number, link->entity->address);
}

static void propose_dead_letter(tg_receipt *receipt)
{
    tg_buf scratch = {0};
    const tg_amqp_outcome outcome = tg_sb_dead_letter_outcome(
        &scratch, tg_bytes_of(receipt->reason), tg_bytes_of(receipt->description));
    tg_amqp_link_propose(receipt->lock.link->amqp, receipt->id, &outcome, receipt);
    tg_buf_fini(&scratch);
}

static inline void settle_on_link(tg_receipt *receipt)
{
    static const tg_amqp_outcome accepted = {.state = TG_AMQP_ACCEPTED};
    static const tg_amqp_outcome released = {.state = TG_AMQP_RELEASED};
    receipt->was_on_link = true;
    if (TG_UNLIKELY(receipt->proposed == TG_AMQP_REJECTED))
        propose_dead_letter(receipt);
    else
        tg_amqp_link_propose(receipt->lock.link->amqp, receipt->id,
                             receipt->proposed == TG_AMQP_ACCEPTED ? &accepted : &released,
                             receipt);
}

static void request_settlement(tg_receipt *receipt);

/* A session's settlements keep their order, or a crash would bring back a message whose successor
 * is gone. That is the order of their deliveries, as a malformed message has no number. */
static void go_on_with_session(tg_broker_link *link)
{
    tg_receipt *first = NULL;
    TG_LIST_EACH (node, &link->after_request) {
        tg_receipt *receipt = TG_CONTAINER_OF(node, tg_receipt, lock.node);
        if (!first || (int32_t)(receipt->id - first->id) < 0)
            first = receipt;
    }
    if (!first) {
        link->entity->events->usable(link, NULL);
        return;
    }
    tg_list_remove(&first->lock.node);
    request_settlement(first);
}

static void settled_by_request(void *context, tg_value result, const tg_error *error)
{
    (void)result;
    tg_receipt *receipt = context;
    tg_broker_link *link = receipt->lock.link;
    receipt->request = NULL;
    link->requests--;
    tg_lock_forget(&receipt->lock);
    /* $management refused, and the link that we took for dead may be alive after all. */
    if (error && error->code == TG_ERROR_NOT_ALLOWED && link->is_open && !receipt->was_on_link)
        settle_on_link(receipt);
    else
        link->entity->events->settled(receipt, error);
    if (link->is_session && link->is_open)
        go_on_with_session(link);
}

static void request_settlement(tg_receipt *receipt)
{
    tg_broker_link *link = receipt->lock.link;
    const tg_sb_caller caller = {tg_broker_link_name(link), settled_by_request, receipt};
    if (!link->is_session)
        tg_lock_resume(&receipt->lock);
    link->requests++;
    receipt->request = tg_sb_call_persist(
        tg_sb_update_disposition(link->entity->management, &caller, &receipt->token,
                                 link->is_session ? tg_buf_bytes(&link->session_id) : (tg_bytes){0},
                                 tg_bytes_of(receipt->reason), tg_bytes_of(receipt->description)));
}

static void fail_release(tg_receipt *receipt, const tg_error *error)
{
    const tg_entity *entity = receipt->lock.link->entity;
    tg_release_watch_forget(entity->releases, tg_receipt_key(receipt), receipt->charges);
    entity->events->settled(receipt, error);
}

/* A message's lock outlives its link, and $management can still settle it, though not release it.
 * The lock is kept for as long as the broker is too busy for that. */
static void settle_by_request(tg_receipt *receipt)
{
    tg_broker_link *link = receipt->lock.link;
    if (receipt->proposed == TG_AMQP_RELEASED) {
        fail_release(receipt, &(tg_error){TG_ERROR_NETWORK, "only its own link can hand it back"});
        return;
    }
    if (link->is_session && link->requests > 0)
        tg_list_append(&link->after_request, &receipt->lock.node);
    else
        request_settlement(receipt);
}

static bool settle(tg_receipt *receipt, tg_amqp_state state, const tg_message *message)
{
    const tg_broker_link *link = receipt->lock.link;
    if (TG_UNLIKELY(state == TG_AMQP_RELEASED)) {
        receipt->charges = charged(message);
        if (receipt->sequence_number != 0 && link->is_open &&
            tg_receipt_is_locked(receipt, link->entity->locks.sched->now_ns))
            tg_release_watch_note(link->entity->releases, tg_receipt_key(receipt),
                                  receipt->charges);
        if (link->is_session || !link->is_open) /* the detach does it, or the lock runs out */
            return true;
    }
    receipt->proposed = state;
    tg_lock_forget(&receipt->lock);
    /* The lock could run out while we waited for a link that is dead. */
    if (TG_UNLIKELY(!link->is_open || (link->is_session && link->requests > 0) ||
                    (link->may_be_dead && state != TG_AMQP_RELEASED)))
        settle_by_request(receipt);
    else
        settle_on_link(receipt);
    return false;
}

/* A link has been seen to call a message's lock lost while its renewals still succeeded. */
static void answered(tg_receipt *receipt, const tg_amqp_outcome *answer)
{
    const tg_broker_link *link = receipt->lock.link;
    const tg_entity *entity = link->entity;
    tg_error error;
    if (TG_LIKELY(tg_sb_confirms(receipt->proposed, answer, &error))) {
        entity->events->settled(receipt, NULL);
        return;
    }
    tg_amqp_client_note_refusal(entity->client, &error);
    if (receipt->proposed == TG_AMQP_RELEASED)
        fail_release(receipt, &error);
    else if (error.code == TG_ERROR_NOT_ALLOWED ||
             (error.code == TG_ERROR_LOCK_LOST && link->is_session))
        entity->events->settled(receipt, &error);
    else
        settle_by_request(receipt);
}

/* Letting a message's lock lapse would cost it a delivery. */
static void salvage(tg_receipt *receipt)
{
    if (receipt->proposed == TG_AMQP_NO_OUTCOME)
        tg_lock_doubt(&receipt->lock);
    else if (!receipt->request)
        settle_by_request(receipt);
}

void tg_receipt_forget(tg_receipt *receipt)
{
    tg_lock_forget(&receipt->lock);
    if (TG_LIKELY(!receipt->request && !receipt->reason))
        return;
    if (receipt->request) {
        tg_sb_call_cancel(receipt->request);
        receipt->lock.link->requests--;
    }
    free(receipt->reason);
    free(receipt->description);
    receipt->request = NULL;
    receipt->reason = receipt->description = NULL;
}

const tg_broker tg_service_bus_broker = {
    .has_locks = true,
    .needs_drain = true,
    .ignores_case = true,
    .schedules = true,
    .peeks = true,
    .has_dead_letter_queues = true,
    .detects_duplicates = true,
    .ignores_marks = true,
    .open = open_entity,
    .close = close_entity,
    .advise = advise,
    .hands_back_free = hands_back_free,
    .charged = charged,
    .describe_link = describe_link,
    .link_granted = link_granted,
    .link_lost = link_lost,
    .settle = settle,
    .arrived = arrived,
    .answered = answered,
    .salvage = salvage,
    .save_state = save_state,
};
