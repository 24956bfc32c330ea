/* Dispositions: ours, gathered into ranges, and the peer's, matched to what awaits them. */
#include "amqp/engine.h"

#include <stdlib.h>

enum {
    DISPOSITION_FIELDS = 5,
    AWAITED_KEEP = 64 * 1024, /* a table that has held more is given back when it empties */
};

typedef struct awaited_delivery {
    tg_id_entry entry;
    tg_amqp_link *link;
    void *token;
    tg_list node; /* among its link's */
} awaited_delivery;

void tg_awaited_add(tg_amqp_link *link, uint32_t id, void *token)
{
    tg_awaited *awaited = &link->session->awaited[link->receiver];
    awaited_delivery *delivery;
    if (TG_LIKELY(awaited->spare)) {
        delivery = TG_CONTAINER_OF(awaited->spare, awaited_delivery, entry);
        awaited->spare = awaited->spare->next;
    } else {
        delivery = TG_NEW(awaited_delivery);
    }
    delivery->link = link;
    delivery->token = token;
    tg_list_append(&link->awaited, &delivery->node);
    tg_id_table_add(&awaited->table, &delivery->entry, id);
}

/* `place` is where the table points to the delivery. */
static inline void recycle(tg_awaited *awaited, tg_id_entry **place, awaited_delivery *delivery)
{
    *place = delivery->entry.next;
    awaited->table.count--;
    tg_list_remove(&delivery->node);
    delivery->entry.next = awaited->spare;
    awaited->spare = &delivery->entry;
}

void tg_awaited_fini(tg_awaited *awaited)
{
    while (awaited->spare) {
        tg_id_entry *entry = awaited->spare;
        awaited->spare = entry->next;
        free(TG_CONTAINER_OF(entry, awaited_delivery, entry));
    }
    tg_id_table_fini(&awaited->table);
}

static void trim(tg_awaited *awaited)
{
    if (awaited->table.count == 0 && awaited->table.capacity > AWAITED_KEEP) {
        tg_awaited_fini(awaited);
        tg_id_table_init(&awaited->table);
    }
}

void tg_awaited_forget(tg_amqp_link *link)
{
    tg_awaited *awaited = &link->session->awaited[link->receiver];
    TG_LIST_EACH (node, &link->awaited) {
        awaited_delivery *delivery = TG_CONTAINER_OF(node, awaited_delivery, node);
        /* By address, since a peer may have used one id on two links. */
        tg_id_entry **place = tg_id_table_bucket(&awaited->table, delivery->entry.id);
        while (*place != &delivery->entry)
            place = &(*place)->next;
        recycle(awaited, place, delivery);
    }
    trim(awaited);
}

static bool read_outcome(tg_bytes encoded, tg_amqp_outcome *outcome)
{
    *outcome = (tg_amqp_outcome){0};
    if (!encoded.data)
        return true;
    tg_fields fields = tg_fields_of(encoded);
    switch (fields.descriptor) {
    case TG_DESCRIPTOR_ACCEPTED:
        outcome->state = TG_AMQP_ACCEPTED;
        break;
    case TG_DESCRIPTOR_RELEASED:
        outcome->state = TG_AMQP_RELEASED;
        break;
    case TG_DESCRIPTOR_REJECTED:
        outcome->state = TG_AMQP_REJECTED;
        if (!tg_fault_read(tg_fields_encoded(&fields), &outcome->fault))
            return false;
        break;
    case TG_DESCRIPTOR_MODIFIED:
        outcome->state = TG_AMQP_MODIFIED;
        outcome->delivery_failed = tg_fields_bool(&fields);
        outcome->undeliverable_here = tg_fields_bool(&fields);
        outcome->annotations = tg_fields_encoded(&fields);
        break;
    default: /* a state that is no outcome, such as received */
        break;
    }
    return tg_fields_ok(&fields);
}

static inline void report(tg_awaited *awaited, uint32_t id, const tg_amqp_outcome *outcome,
                          bool settled)
{
    tg_id_entry **place = tg_id_table_locate(&awaited->table, id);
    if (!*place)
        return;
    awaited_delivery *delivery = TG_CONTAINER_OF(*place, awaited_delivery, entry);
    const tg_amqp_link *link = delivery->link;
    recycle(awaited, place, delivery);
    if (link->events->outcome)
        link->events->outcome(link->context, delivery->token, id, outcome, settled);
}

/* The peer's range may span billions of ids, so this walks the table instead of the range. */
static void report_wide_range(tg_awaited *awaited, uint32_t first, uint32_t span,
                              const tg_amqp_outcome *outcome, bool settled)
{
    uint32_t *offsets = tg_calloc(awaited->table.count, sizeof *offsets);
    const size_t count = tg_id_table_select(&awaited->table, first, span, offsets);
    for (size_t i = 0; i < count; i++)
        report(awaited, first + offsets[i], outcome, settled);
    free(offsets);
}

/* An event may close its own link, but no other. */
static void report_recall(const tg_session *session, uint32_t first, uint32_t span)
{
    TG_LIST_EACH (node, &session->links) {
        const tg_amqp_link *link = TG_CONTAINER_OF(node, tg_amqp_link, node);
        if (link->receiver && link->state == TG_LINK_ATTACHED && link->events->recalled)
            link->events->recalled(link->context, first, span);
    }
}

void tg_settlement_on_frame(tg_session *session, tg_fields fields)
{
    uint32_t first = 0;
    const bool from_receiver = tg_fields_bool(&fields);
    const bool has_first = tg_fields_uint(&fields, &first);
    uint32_t last = first;
    tg_fields_uint(&fields, &last);
    const bool settled = tg_fields_bool(&fields);
    tg_amqp_outcome outcome;
    const bool reversed = last < first && last - first > INT32_MAX; /* as opposed to wrapped */
    if (!read_outcome(tg_fields_encoded(&fields), &outcome) || !has_first || reversed ||
        !tg_fields_ok(&fields)) {
        tg_conn_fail(session->conn, TG_DECODE_ERROR, "a malformed disposition");
        return;
    }
    tg_awaited *awaited = &session->awaited[!from_receiver];
    if (TG_UNLIKELY(outcome.state == TG_AMQP_RELEASED) && !from_receiver &&
        awaited->table.count == 0)
        report_recall(session, first, last - first);
    /* A receiver's outcome is final; a sender has only answered once it settles. */
    const bool final = settled || (from_receiver && outcome.state != TG_AMQP_NO_OUTCOME);
    if (!final || awaited->table.count == 0)
        return;
    uint32_t span = last - first;
    /* An `outcome` event may send new deliveries. Cut the range so that it cannot settle those. */
    if (from_receiver && session->next_delivery_id - first <= span) {
        if (session->next_delivery_id == first)
            return;
        span = session->next_delivery_id - first - 1;
    }
    if (span > 4 * awaited->table.count) {
        report_wide_range(awaited, first, span, &outcome, settled);
    } else {
        for (uint64_t i = 0; i <= span; i++)
            report(awaited, first + (uint32_t)i, &outcome, settled);
    }
    trim(awaited);
}

static uint32_t run_kind(tg_amqp_state state, bool settled)
{
    return (uint32_t)state << 1 | settled;
}

static void write_run(tg_buf *out, const tg_amqp_link *link, tg_run run)
{
    const bool accepted = run.kind >> 1 == TG_AMQP_ACCEPTED;
    uint8_t *at = tg_frame_start(out, 0);
    at = tg_put_bool(at, link->receiver);
    at = tg_put_uint(at, run.first);
    at = tg_put_uint(at, run.next - 1);
    at = tg_put_bool(at, run.kind & 1);
    at = tg_put_descriptor(at, accepted ? TG_DESCRIPTOR_ACCEPTED : TG_DESCRIPTOR_RELEASED,
                           TG_CODE_LIST0);
    tg_frame_finish(out, link->session->channel, TG_DESCRIPTOR_DISPOSITION, DISPOSITION_FIELDS, at,
                    0);
}

static void shelve_run(tg_amqp_link *link)
{
    if (link->run.kind != 0)
        tg_buf_append(&link->runs, (tg_bytes){(const char *)&link->run, sizeof link->run});
}

/* Orders runs by their distance from a nearby id, which is sound where ids wrap. */
static int compare_runs(const void *a, const void *b, void *nearby)
{
    const int32_t left = (int32_t)(((const tg_run *)a)->first - *(const uint32_t *)nearby);
    const int32_t right = (int32_t)(((const tg_run *)b)->first - *(const uint32_t *)nearby);
    return (left > right) - (left < right);
}

/* Handlers finish in any order, so runs that have come to touch are joined first. */
static void write_runs(tg_buf *out, tg_amqp_link *link)
{
    tg_run run = link->run;
    if (link->runs.len > 0) {
        shelve_run(link);
        tg_run *runs = (tg_run *)(void *)link->runs.data;
        const size_t count = link->runs.len / sizeof *runs;
        qsort_r(runs, count, sizeof *runs, compare_runs, &link->run.first);
        run = runs[0];
        for (size_t i = 1; i < count; i++) {
            if (runs[i].first == run.next && runs[i].kind == run.kind) {
                run.next = runs[i].next;
            } else {
                write_run(out, link, run);
                run = runs[i];
            }
        }
        tg_buf_reset(&link->runs, TG_CONN_SCRATCH_KEEP);
    }
    if (run.kind != 0)
        write_run(out, link, run);
    link->run.kind = 0;
}

void tg_settlement_flush(tg_amqp_link *link)
{
    tg_buf_append(&link->conn->out, tg_buf_bytes(&link->frames));
    tg_buf_reset(&link->frames, 4 * TG_KIB);
    write_runs(&link->conn->out, link);
}

static void put_flag(pn_data_t *data, bool set)
{
    if (set)
        pn_data_put_bool(data, true);
    else
        pn_data_put_null(data);
}

/* What cannot fit in one of the peer's frames is left out; the outcome itself must get there. */
static void put_outcome(pn_data_t *data, const tg_amqp_outcome *outcome, size_t frame_size)
{
    if (outcome->state == TG_AMQP_REJECTED) {
        const tg_amqp_fault fault = tg_fault_fit(&outcome->fault, frame_size);
        tg_data_enter_list(data, TG_DESCRIPTOR_REJECTED);
        tg_data_put_fault(data, &fault);
    } else if (outcome->state == TG_AMQP_MODIFIED) {
        tg_data_enter_list(data, TG_DESCRIPTOR_MODIFIED);
        put_flag(data, outcome->delivery_failed);
        put_flag(data, outcome->undeliverable_here);
        if (outcome->annotations.len <= frame_size - TG_FRAME_OVERHEAD)
            tg_data_put_encoded(data, outcome->annotations);
    }
}

static __attribute__((noinline)) void dispose_apart(tg_amqp_link *link, uint32_t id,
                                                    const tg_amqp_outcome *outcome, bool settled)
{
    tg_link_mark_due(link);
    if (outcome->state == TG_AMQP_ACCEPTED)
        tg_conn_flush_unhurried(link->conn);
    else
        tg_conn_flush_later(link->conn);
    if (outcome->state == TG_AMQP_ACCEPTED || outcome->state == TG_AMQP_RELEASED) {
        shelve_run(link);
        link->run = (tg_run){id, id + 1, run_kind(outcome->state, settled)};
        return;
    }
    tg_amqp_conn *conn = link->conn;
    write_runs(&link->frames, link);
    tg_data_enter_list(conn->draft, TG_DESCRIPTOR_DISPOSITION);
    pn_data_fill(conn->draft, "oIno", link->receiver, id, settled);
    put_outcome(conn->draft, outcome, conn->peer_max_frame_size);
    tg_frame_write(&link->frames, TG_FRAME_AMQP, link->session->channel, conn->draft, SIZE_MAX);
}

static inline void dispose(tg_amqp_link *link, uint32_t id, const tg_amqp_outcome *outcome,
                           bool settled)
{
    if (TG_LIKELY(id == link->run.next && run_kind(outcome->state, settled) == link->run.kind))
        link->run.next++;
    else
        dispose_apart(link, id, outcome, settled);
}

void tg_amqp_link_settle(tg_amqp_link *link, uint32_t id, const tg_amqp_outcome *outcome)
{
    if (TG_LIKELY(link->state == TG_LINK_ATTACHED))
        dispose(link, id, outcome, true);
}

void tg_amqp_link_propose(tg_amqp_link *link, uint32_t id, const tg_amqp_outcome *outcome,
                          void *token)
{
    TG_ASSERT(link->receiver && outcome->state != TG_AMQP_NO_OUTCOME);
    if (TG_UNLIKELY(link->state != TG_LINK_ATTACHED))
        return;
    tg_awaited_add(link, id, token);
    dispose(link, id, outcome, false);
}
