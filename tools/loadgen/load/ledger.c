#include "load/ledger.h"

#include "amqp/message.h"
#include "brokers/copy.h"

#include <stdio.h>
#include <stdlib.h>
#include <uthash.h>

/* A message's byte. */
enum {
    SENT = 1 << 0,
    POISON = 1 << 1,
    DELIVERED = 1 << 2, /* since it was last copied */
    HANDLED = 1 << 3,
    ACCOUNTED = 1 << 4,
    OVERTOOK = 1 << 5,
    COPIED = 1 << 6, /* it has a `trail` */
    FOUND = 1 << 7,  /* by the audit */
};

/* The instances of a message that a client has copied. It is accounted for when the last goes. */
typedef struct trail {
    uint64_t number;
    uint32_t stored, scheduled; /* the scheduled are among the stored */
    int64_t newest;             /* the sequence number of the last copy to arrive */
    bool newest_gone;
    bool copy_dropped; /* the client believes in a copy that does not exist */
    lg_reason *dead_lettered;
    UT_hash_handle hh;
} trail;

struct lg_ledger {
    tg_sched *sched;
    lg_ledger_config config;
    uint8_t *states;
    trail *trails;
    uint64_t arriving; /* the message that was just sent, whose first arrival is no copy */
    bool started;
    lg_totals totals;
};

lg_ledger *lg_ledger_new(tg_sched *sched, const lg_ledger_config *config)
{
    TG_ASSERT(config->workload.count <= LG_MAX_COUNT);
    lg_ledger *ledger = TG_NEW(lg_ledger);
    ledger->sched = sched;
    ledger->config = *config;
    ledger->states = tg_calloc(config->workload.count, 1);
    ledger->arriving = UINT64_MAX;
    ledger->totals.queued = config->workload.count;
    return ledger;
}

void lg_ledger_free(lg_ledger *ledger)
{
    if (!ledger)
        return;
    trail *next = ledger->trails;
    HASH_CLEAR(hh, ledger->trails);
    while (next) {
        trail *copies = next;
        next = copies->hh.next;
        free(copies);
    }
    free(ledger->states);
    free(ledger);
}

const lg_totals *lg_ledger_totals(const lg_ledger *ledger)
{
    return &ledger->totals;
}

void lg_ledger_sent(lg_ledger *ledger, uint64_t number)
{
    if (TG_UNLIKELY(!ledger->started)) {
        ledger->started = true;
        ledger->totals.first_sent_ns = ledger->totals.last_settled_ns = ledger->sched->now_ns;
    }
    ledger->states[number] = lg_is_poison(&ledger->config.workload, number) ? SENT | POISON : SENT;
    ledger->arriving = number;
}

static bool number_of(const lg_ledger *ledger, tg_bytes message_id, uint64_t *number)
{
    return lg_name_read(message_id, LG_FIRST_MESSAGE_ID, ledger->config.workload.count, number) &&
           (ledger->states[*number] & SENT);
}

uint64_t lg_ledger_tag_of(const lg_ledger *ledger, const tg_message *message)
{
    tg_value id = tg_message_property(message, TG_ORIGINAL_ID_PROPERTY);
    if (id.type == TG_TYPE_NULL)
        id = tg_message_field(message, TG_FIELD_MESSAGE_ID);
    uint64_t number;
    if (!number_of(ledger, id.bytes, &number))
        return 0;
    const tg_value sent = tg_message_property(message, LG_SENT_PROPERTY);
    return lg_tag(number,
                  sent.type == TG_TYPE_NULL ? ledger->sched->now_ns / TG_MICROSECOND : sent.as.u64);
}

/* ---- Order ---- */

/* Any reordering puts some message before its direct predecessor, so only that one is looked at:
 * the nearest earlier message of the session that has none of the `skipped` bits. */
static void check_order(lg_ledger *ledger, uint64_t number, unsigned done, unsigned skipped)
{
    if (!ledger->config.ordered || (ledger->states[number] & OVERTOOK))
        return;
    const uint64_t sessions = ledger->config.workload.sessions;
    for (uint64_t earlier = number; earlier >= sessions;) {
        earlier -= sessions;
        if (ledger->states[earlier] & done)
            return;
        if (!(ledger->states[earlier] & skipped)) {
            ledger->states[number] |= OVERTOOK;
            ledger->totals.order_violations++;
            return;
        }
    }
}

void lg_ledger_handled(lg_ledger *ledger, tg_bytes message_id)
{
    uint64_t number;
    if (!number_of(ledger, message_id, &number))
        return;
    if (ledger->states[number] & HANDLED)
        ledger->totals.duplicates++;
    ledger->states[number] |= HANDLED;
    /* Poison is never handled, and its dead-lettering may still be on the way. */
    check_order(ledger, number, HANDLED | ACCOUNTED, POISON);
}

/* ---- Final fates ---- */

static void account(lg_ledger *ledger, uint64_t number, uint64_t *column)
{
    ledger->states[number] |= ACCOUNTED;
    ++*column;
    ledger->totals.last_settled_ns = ledger->sched->now_ns;
    if (--ledger->totals.queued == 0 && ledger->config.finished)
        tg_task_defer(ledger->sched, ledger->config.finished);
}

static void account_completed(lg_ledger *ledger, uint64_t tag)
{
    const uint64_t number = lg_tag_number(tag);
    lg_totals *totals = &ledger->totals;
    if (ledger->config.needs_handling && !(ledger->states[number] & HANDLED)) {
        totals->unhandled++;
        account(ledger, number, &totals->lost);
        return;
    }
    check_order(ledger, number, ACCOUNTED, 0);
    lg_histogram_add(&totals->latency_us,
                     lg_tag_age_us(tag, ledger->sched->now_ns / TG_MICROSECOND));
    account(ledger, number, &totals->completed);
}

static void account_dead_letter(lg_ledger *ledger, uint64_t number, lg_reason *reason)
{
    reason->count++;
    if (!(ledger->states[number] & POISON))
        ledger->totals.healthy_dead_lettered++;
    account(ledger, number, &ledger->totals.dead_lettered);
}

static lg_reason *reason_named(lg_totals *totals, tg_bytes text)
{
    text = text.len ? tg_bytes_cut(text, LG_REASON_SIZE - 1) : TG_LITERAL("(none)");
    for (size_t i = 0; i < totals->reason_count; i++) {
        if (tg_bytes_is(text, totals->reasons[i].text))
            return &totals->reasons[i];
    }
    if (totals->reason_count < LG_MAX_REASONS)
        totals->reason_count++;
    if (totals->reason_count == LG_MAX_REASONS)
        text = TG_LITERAL("(other)");
    lg_reason *reason = &totals->reasons[totals->reason_count - 1];
    (void)snprintf(reason->text, sizeof reason->text, "%.*s", TG_BYTES_ARGS(text));
    return reason;
}

/* ---- Copies ---- */

static trail *trail_of(lg_ledger *ledger, uint64_t number)
{
    trail *copies;
    HASH_FIND(hh, ledger->trails, &number, sizeof number, copies);
    if (!copies) {
        copies = TG_NEW(trail);
        copies->number = number;
        copies->stored = 1;
        copies->newest = -1;
        HASH_ADD(hh, ledger->trails, number, sizeof copies->number, copies);
        ledger->states[number] |= COPIED;
    }
    return copies;
}

static lg_reason *reason_carried(lg_ledger *ledger, const broker_message_info *stored)
{
    tg_buf encoded = {0};
    broker_message_encode(stored, &encoded);
    tg_message message = {0};
    tg_bytes text = {0};
    if (tg_message_parse(&message, tg_buf_bytes(&encoded), NULL))
        text = tg_message_property(&message, "DeadLetterReason").bytes;
    lg_reason *reason = reason_named(&ledger->totals, text);
    tg_buf_fini(&encoded);
    return reason;
}

static void copy_arrived(lg_ledger *ledger, uint64_t number, const broker_event *event)
{
    trail *copies = trail_of(ledger, number);
    if (event->entity == ledger->config.dead_letter_address) {
        copies->dead_lettered = reason_carried(ledger, event->message);
        return;
    }
    copies->newest = event->message->sequence_number;
    copies->newest_gone = copies->copy_dropped = false;
    if (event->fate == BROKER_ENQUEUED && copies->scheduled > 0) {
        copies->scheduled--;
        return;
    }
    copies->scheduled += event->fate == BROKER_SCHEDULED;
    copies->stored++;
    ledger->totals.retry_copies++;
    ledger->states[number] &= (uint8_t)~DELIVERED;
}

/* Duplicate detection has dropped a copy. That is harmless only if the same copy is already stored
 * or settled; otherwise completing the original loses the message. */
static void copy_dropped(lg_ledger *ledger, uint64_t number)
{
    trail *copies = trail_of(ledger, number);
    copies->copy_dropped = copies->stored == 1 && !copies->newest_gone;
}

static void instance_gone(lg_ledger *ledger, uint64_t number, const broker_event *event)
{
    bool completed = event->fate == BROKER_COMPLETED;
    lg_reason *dead_lettered =
        event->fate == BROKER_DEAD_LETTERED ? reason_named(&ledger->totals, event->reason) : NULL;
    if (ledger->states[number] & COPIED) {
        trail *copies = trail_of(ledger, number);
        if (event->fate == BROKER_CANCELLED && copies->scheduled > 0)
            copies->scheduled--;
        if (event->message->sequence_number == copies->newest)
            copies->newest_gone = true;
        if (dead_lettered)
            copies->dead_lettered = dead_lettered;
        if (--copies->stored > 0)
            return;
        dead_lettered = copies->dead_lettered;
        completed = completed && !copies->copy_dropped;
        HASH_DEL(ledger->trails, copies);
        free(copies);
    }
    if (dead_lettered)
        account_dead_letter(ledger, number, dead_lettered);
    else if (completed)
        account_completed(ledger, event->message->tag);
    else
        account(ledger, number, &ledger->totals.lost);
}

static void delivered(lg_ledger *ledger, uint64_t number)
{
    if (ledger->states[number] & DELIVERED)
        ledger->totals.redeliveries++;
    ledger->states[number] |= DELIVERED;
    if (ledger->states[number] & COPIED)
        trail_of(ledger, number)->copy_dropped = false;
}

static bool holds_dead_letters(const lg_ledger *ledger, const broker_entity *entity)
{
    return entity == ledger->config.dead_letter_address ||
           broker_entity_kind_of(entity) == BROKER_DEAD_LETTER_QUEUE;
}

__attribute__((noinline)) static void observe_any(lg_ledger *ledger, uint64_t number,
                                                  const broker_event *event)
{
    if (ledger->states[number] & ACCOUNTED) {
        ledger->totals.duplicates += event->fate == BROKER_ENQUEUED;
        return;
    }
    if (event->fate != BROKER_ENQUEUED && event->fate != BROKER_SCHEDULED &&
        holds_dead_letters(ledger, event->entity))
        return;
    ledger->totals.max_delivery_count =
        TG_MAX(ledger->totals.max_delivery_count, event->message->delivery_count);

    switch (event->fate) {
    case BROKER_DELIVERED:
        delivered(ledger, number);
        break;
    case BROKER_ENQUEUED:
    case BROKER_SCHEDULED:
        if (broker_entity_kind_of(event->entity) != BROKER_TOPIC)
            copy_arrived(ledger, number, event);
        break;
    case BROKER_DUPLICATE:
        copy_dropped(ledger, number);
        break;
    case BROKER_COMPLETED:
    case BROKER_DEAD_LETTERED:
    case BROKER_DROPPED:
    case BROKER_CANCELLED:
        instance_gone(ledger, number, event);
        break;
    default:
        break;
    }
}

/* Nearly every message just arrives, is delivered once and is completed. */
void lg_ledger_observe(lg_ledger *ledger, const broker_event *event)
{
    const broker_message_info *message = event->message;
    if (message->tag == 0)
        return;
    const uint64_t number = lg_tag_number(message->tag);
    uint8_t *state = &ledger->states[number];
    const bool untroubled = !(*state & (ACCOUNTED | COPIED)) && message->delivery_count == 0;
    if (event->fate == BROKER_ENQUEUED && number == ledger->arriving)
        ledger->arriving = UINT64_MAX;
    else if (event->fate == BROKER_DELIVERED && untroubled && !(*state & DELIVERED))
        *state |= DELIVERED;
    else if (event->fate == BROKER_COMPLETED && untroubled)
        account_completed(ledger, message->tag);
    else
        observe_any(ledger, number, event);
}

/* ---- The audit ---- */

static bool mark_found(void *context, const broker_message_info *message)
{
    lg_ledger *ledger = context;
    if (message->tag != 0)
        ledger->states[lg_tag_number(message->tag)] |= FOUND;
    return true;
}

void lg_ledger_audit(lg_ledger *ledger, const broker *holder)
{
    if (ledger->totals.queued == 0)
        return;
    for (const broker_entity *entity = broker_next_entity(holder, NULL); entity;
         entity = broker_next_entity(holder, entity))
        broker_entity_walk(entity, mark_found, ledger);
    for (uint64_t number = 0; number < ledger->config.workload.count; number++) {
        if ((ledger->states[number] & (SENT | ACCOUNTED | FOUND)) == SENT)
            account(ledger, number, &ledger->totals.lost);
    }
}
