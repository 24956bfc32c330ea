/* What passes between a core's inbox and the desk. A request is mailed back and forth, and only the
 * thread that received it last may touch it. */
#ifndef TG_INBOX_REQUEST_H
#define TG_INBOX_REQUEST_H

#include "inbox/desk.h"

typedef enum tg_inbox_errand {
    TG_INBOX_CHECK,
    TG_INBOX_RECORD,
    TG_INBOX_RELEASE,
} tg_inbox_errand;

typedef struct tg_inbox_request {
    /* Only the core uses these three, even while the request is `away` at the desk. */
    tg_inbox_ticket *ticket; /* NULL once nobody wants the answer */
    bool away;
    struct tg_inbox_request *made_before;

    tg_inbox *inbox;
    tg_list node;
    /* Only a batch's first request is mailed. The others are linked to it through `node`. */
    tg_mail mail;
    tg_inbox_errand errand;
    bool duplicate;
    /* Each key is its endpoint, a zero, its type and its id. */
    tg_buf keys;
    size_t key_ends[TG_INBOX_RECORD_MAX];
    size_t key_count, endpoint_len;
    struct tg_inbox_claim *claims[TG_INBOX_CHECK_MAX];
    size_t claim_count;
} tg_inbox_request;

struct tg_inbox {
    _Alignas(TG_CACHE_LINE) tg_inbox_desk *desk;
    const tg_inbox_desk_config *config;
    tg_mailbox *mailbox;

    /* The core's. */
    _Alignas(TG_CACHE_LINE) tg_sched *sched; /* NULL once closed */
    tg_list outgoing, spares;
    tg_inbox_request *made_last;
    tg_task send;

    /* The desk's. */
    _Alignas(TG_CACHE_LINE) tg_list answered;
};

static inline tg_bytes tg_inbox_request_key(const tg_inbox_request *request, size_t index)
{
    const size_t start = index > 0 ? request->key_ends[index - 1] : 0;
    return (tg_bytes){request->keys.data + start, request->key_ends[index] - start};
}

/* Posts the whole list, if it has anything, as one mail. */
static inline void tg_inbox_batch_post(tg_list *requests, tg_mailbox *mailbox,
                                       void (*open)(tg_mail *mail))
{
    if (tg_list_empty(requests))
        return;
    tg_inbox_request *first = TG_CONTAINER_OF(requests->next, tg_inbox_request, node);
    tg_list_remove(requests);
    tg_list_init(requests);
    first->mail.open = open;
    tg_mailbox_post(mailbox, &first->mail);
}

/* Makes `requests` the head of the batch that the mail carries. Returns the inbox that the batch
 * belongs to. Not inlined, since GCC 12 would then warn of a dangling pointer. */
static __attribute__((noinline, unused)) tg_inbox *tg_inbox_batch_take(tg_mail *mail,
                                                                       tg_list *requests)
{
    tg_inbox_request *first = TG_CONTAINER_OF(mail, tg_inbox_request, mail);
    tg_list_append(&first->node, requests);
    return first->inbox;
}

static inline tg_inbox_request *tg_inbox_batch_pop(tg_list *requests)
{
    tg_list *node = tg_list_pop(requests);
    return node ? TG_CONTAINER_OF(node, tg_inbox_request, node) : NULL;
}

/* What opens a batch: the first runs on the desk's thread, and the second on the core's. */
void tg_inbox_open_requests(tg_mail *mail);
void tg_inbox_open_answers(tg_mail *mail);

/* A core's inbox. It has no mailbox or scheduler until tg_inbox_open(). */
tg_inbox *tg_inbox_desk_seat(tg_inbox_desk *desk, unsigned core);

#endif
