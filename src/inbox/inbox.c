#include "inbox/request.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    UTF8_CHARACTER_MAX = 4,
    ULONG_TEXT_SIZE = 21,
};

static void send_outgoing(tg_task *task)
{
    tg_inbox *inbox = TG_CONTAINER_OF(task, tg_inbox, send);
    tg_inbox_batch_post(&inbox->outgoing, inbox->config->mailbox, tg_inbox_open_requests);
}

tg_inbox *tg_inbox_open(tg_inbox_desk *desk, unsigned core, tg_sched *sched, tg_mailbox *mailbox)
{
    tg_inbox *inbox = tg_inbox_desk_seat(desk, core);
    inbox->mailbox = mailbox;
    inbox->sched = sched;
    inbox->send.run = send_outgoing;
    tg_list_init(&inbox->outgoing);
    tg_list_init(&inbox->spares);
    return inbox;
}

void tg_inbox_close(tg_inbox *inbox)
{
    if (!inbox)
        return;
    tg_task_cancel(&inbox->send);
    send_outgoing(&inbox->send);
    inbox->sched = NULL;
}

static void dispatch(tg_inbox_request *request, tg_inbox_errand errand)
{
    tg_inbox *inbox = request->inbox;
    request->errand = errand;
    request->away = true;
    tg_list_append(&inbox->outgoing, &request->node);
    tg_task_defer(inbox->sched, &inbox->send);
}

/* Recycles a request that nobody awaits and that is not at the desk. If it still holds claims, it
 * first goes to the desk to release them. */
static void retire(tg_inbox_request *request)
{
    if (request->claim_count > 0)
        dispatch(request, TG_INBOX_RELEASE);
    else
        tg_list_prepend(&request->inbox->spares, &request->node);
}

void tg_inbox_release(tg_inbox *inbox, tg_inbox_ticket *ticket)
{
    tg_inbox_request *request = ticket->request;
    if (!request)
        return;
    TG_ASSERT(request->inbox == inbox);
    ticket->request = NULL;
    request->ticket = NULL;
    if (!request->away)
        retire(request);
}

void tg_inbox_open_answers(tg_mail *mail)
{
    tg_list answers;
    tg_inbox *inbox = tg_inbox_batch_take(mail, &answers);
    for (tg_inbox_request *request; inbox->sched && (request = tg_inbox_batch_pop(&answers));) {
        tg_inbox_ticket *ticket = request->ticket;
        const bool duplicate = request->duplicate;
        request->away = false;
        if (!ticket) {
            retire(request);
            continue;
        }
        if (request->claim_count == 0)
            tg_inbox_release(inbox, ticket);
        ticket->answered(ticket, duplicate);
    }
    tg_list_remove(&answers);
}

static bool is_usable_text(tg_bytes text)
{
    if (tg_bytes_trim(text).len == 0 || text.len > UTF8_CHARACTER_MAX * TG_INBOX_ID_CHARACTERS_MAX)
        return false;
    size_t characters = text.len;
    for (size_t i = 0; i < text.len && characters > TG_INBOX_ID_CHARACTERS_MAX; i++)
        characters -= ((unsigned char)text.data[i] & 0xC0) == 0x80;
    return characters <= TG_INBOX_ID_CHARACTERS_MAX;
}

/* Fills in the key's type and id. AMQP allows a message id these four types. False for an id that
 * is blank, too long or of another type: its message bypasses the inbox. */
static bool spell(tg_value id, char digits[ULONG_TEXT_SIZE], tg_inbox_key *key)
{
    key->id = id.bytes;
    switch (id.type) {
    case TG_TYPE_STRING:
        key->type = TG_INBOX_STRING;
        return is_usable_text(id.bytes);
    case TG_TYPE_BINARY:
        key->type = TG_INBOX_BINARY;
        return id.bytes.len > 0 && id.bytes.len <= TG_INBOX_ID_CHARACTERS_MAX;
    case TG_TYPE_UUID:
        key->type = TG_INBOX_UUID;
        return true;
    case TG_TYPE_UINT:
        key->type = TG_INBOX_ULONG;
        key->id =
            (tg_bytes){digits, (size_t)snprintf(digits, ULONG_TEXT_SIZE, "%" PRIu64, id.as.u64)};
        return true;
    default:
        return false;
    }
}

static void add_key(tg_inbox_request *request, const char *endpoint, tg_value id)
{
    char digits[ULONG_TEXT_SIZE];
    tg_inbox_key key;
    if (!spell(id, digits, &key))
        return;
    tg_buf *keys = &request->keys;
    const size_t start = keys->len;
    tg_buf_append(keys, tg_bytes_of(request->inbox->config->scope));
    tg_buf_append(keys, TG_LITERAL("/"));
    tg_buf_append(keys, tg_bytes_of(endpoint));
    request->endpoint_len = keys->len - start;
    tg_buf_append(keys, (tg_bytes){(char[]){0, (char)key.type}, 2});
    tg_buf_append(keys, key.id);
    /* An id that is given twice is kept once, or the check would wait for its own claim. */
    for (size_t i = 0; i < request->key_count; i++) {
        if (tg_bytes_equal(tg_inbox_request_key(request, i),
                           (tg_bytes){keys->data + start, keys->len - start})) {
            keys->len = start;
            return;
        }
    }
    request->key_ends[request->key_count++] = keys->len;
}

static bool ask(tg_inbox *inbox, tg_inbox_ticket *ticket, tg_inbox_errand errand,
                const char *endpoint, const tg_value *ids, size_t count)
{
    tg_inbox_request *request = ticket->request;
    if (!request && !(request = tg_inbox_batch_pop(&inbox->spares))) {
        request = TG_NEW(tg_inbox_request);
        request->inbox = inbox;
        request->made_before = inbox->made_last;
        inbox->made_last = request;
    }
    TG_ASSERT(!request->away);
    ticket->request = request;
    request->ticket = ticket;
    request->duplicate = false;
    request->keys.len = request->key_count = 0;
    for (size_t i = 0; i < count; i++)
        add_key(request, endpoint, ids[i]);
    if (request->key_count == 0) {
        tg_inbox_release(inbox, ticket);
        return false;
    }
    dispatch(request, errand);
    return true;
}

bool tg_inbox_check(tg_inbox *inbox, tg_inbox_ticket *ticket, const char *endpoint,
                    const tg_value *ids, size_t count)
{
    TG_ASSERT(count <= TG_INBOX_CHECK_MAX);
    tg_inbox_release(inbox, ticket);
    return ask(inbox, ticket, TG_INBOX_CHECK, endpoint, ids, count);
}

bool tg_inbox_record(tg_inbox *inbox, tg_inbox_ticket *ticket, const char *endpoint,
                     const tg_value *ids, size_t count)
{
    TG_ASSERT(count <= TG_INBOX_RECORD_MAX);
    return ask(inbox, ticket, TG_INBOX_RECORD, endpoint, ids, count);
}

void tg_inbox_note_duplicate(const tg_stage *stage, const tg_delivery *delivery)
{
    tg_counter_add(&stage->host.stats->duplicates, 1);
    tg_pipeline_notify(stage->host.pipeline, TG_EVENT_DUPLICATE, delivery);
}
