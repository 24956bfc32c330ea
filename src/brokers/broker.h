/* Everything that differs between kinds of broker: how a link is asked for, how long a message is
 * ours, how it is settled, and where its copy may go. No I/O; owner core only.
 *
 * The owner embeds one entity for each address, one link for each receiver link, and one receipt
 * for each unsettled message. */
#ifndef TG_BROKERS_BROKER_H
#define TG_BROKERS_BROKER_H

#include "base/hash.h"
#include "brokers/locks.h"
#include "policy/policy.h"

typedef struct tg_entity tg_entity;
typedef struct tg_broker_link tg_broker_link;

typedef struct tg_receipt {
    tg_lock lock; /* it names the link, even where nothing is locked */
    uint32_t id;
    tg_amqp_state proposed;
    bool was_on_link; /* the proposal */
    uint32_t charges; /* before this delivery, once it has been handed back */
    tg_sb_lock_token token;
    int64_t sequence_number;    /* 0 where there is none */
    tg_sb_call *request;        /* a settlement that goes round the link */
    char *reason, *description; /* of a rejection; owned */
} tg_receipt;

/* Read once for each lock. A session has one handler at a time, which owns this while it runs. */
typedef struct tg_session_state {
    tg_buf bytes;
    bool is_changed;
    bool is_reserved; /* handlers may not set it */
} tg_session_state;

struct tg_broker_link {
    tg_entity *entity;
    tg_amqp_link *amqp; /* NULL before the attach and after the link's last event */
    bool is_open;       /* it brings messages and takes settlements */
    bool may_be_dead;   /* it has been silent for too long */
    bool is_session;
    const tg_error *must_stop;       /* why receiving cannot go on; or NULL */
    struct tg_reject_watch *rejects; /* or NULL */

    tg_buf session_id;
    tg_lock lock;
    tg_session_state state;
    tg_sb_call *state_read;
    uint32_t requests;     /* settlements under way that go round the link */
    tg_list after_request; /* a session's later settlements, by their unused `lock.node` */
    UT_hash_handle by_session;
};

/* A NULL receipt stands for the link's session. */
typedef struct tg_entity_events {
    /* Whether its lock is still worth renewing. */
    bool (*wants_lock)(tg_broker_link *link, tg_receipt *receipt);
    /* It may have become usable: see tg_receipt_is_usable(). */
    void (*usable)(tg_broker_link *link, tg_receipt *receipt);
    /* The link must be given up. */
    void (*link_failed)(tg_broker_link *link, const tg_error *error);
    /* The broker has confirmed a settlement. With an error, at any time: the message is no longer
     * ours. */
    void (*settled)(tg_receipt *receipt, const tg_error *error);
} tg_entity_events;

/* The owner fills in the first group, and all that it points to must outlive the entity. */
struct tg_entity {
    const struct tg_broker *broker;
    const tg_entity_events *events;
    const tg_policy *policy;
    tg_amqp_client *client;
    const char *address;
    struct tg_release_watch *releases;
    tg_sb_management *management; /* may be lent; else the broker makes one if it needs it */
    bool reads_session_state;
    tg_log *log; /* its route's, where the client is shared */

    const char *copy_address; /* NULL where a copy would fan out or reorder; may come with a link */
    bool keeps_rejected;
    const struct tg_dialect *dialect; /* of the latest link to a plain broker; or NULL */
    uint32_t least_grant; /* credit rises by this much at least; may come with a message */
    bool owns_management;
    uint64_t address_hash;
    tg_lock_keeper locks;
    tg_broker_link *sessions; /* the open ones, by id */
};

typedef struct tg_broker {
    /* A message's lock outlives its link, so one that is still on its way must be waited for. */
    bool has_locks;
    /* A flow with less credit does not stop it from locking messages: only a drain does. */
    bool needs_drain;
    bool ignores_case; /* and a leading slash, in addresses */
    bool schedules;    /* it delays a copy until it is due */
    bool peeks;        /* it shows messages, with their numbers and ages, without delivering them */
    bool has_dead_letter_queues; /* one for each entity, at its address and "/$DeadLetterQueue" */
    bool detects_duplicates;     /* it may accept and drop a message whose id it has seen */
    bool ignores_marks;          /* other brokers' (marks.h), and whose user id a message has */

    void (*open)(tg_entity *entity);
    void (*close)(tg_entity *entity);
    /* What to do about a refusal that waiting will not mend; NULL for any other error. */
    const char *(*advise)(const tg_entity *entity, tg_error_code code);
    /* Whether handing a message back costs it none of the broker's deliveries. */
    bool (*hands_back_free)(const tg_entity *entity);
    /* How many of those it has used up before this one. */
    uint32_t (*charged)(const tg_message *message);

    /* The attach for a new link; its views may point into `scratch`. `session_id` may be NULL. */
    void (*describe_link)(const tg_broker_link *link, const char *session_id,
                          tg_amqp_attach *attach, tg_buf *scratch);
    /* False, with an error, if the reply does not grant what was asked. */
    bool (*link_granted)(tg_broker_link *link, const tg_amqp_attach *reply, tg_error *error);
    /* The link is no longer open. */
    void (*link_lost)(tg_broker_link *link);

    /* True if the message is settled with that; else `settled` follows. */
    bool (*settle)(tg_receipt *receipt, tg_amqp_state state, const tg_message *message);

    /* The broker has taken the message back by itself. NULL with `has_locks`. */
    void (*recalled)(tg_receipt *receipt);

    /* These are NULL without `has_locks`. */
    void (*arrived)(tg_receipt *receipt, const tg_message *message, tg_bytes tag);
    /* The link's `outcome` event, whose token is the receipt. */
    void (*answered)(tg_receipt *receipt, const tg_amqp_outcome *answer);
    /* For each message of a link that was lost: goes on settling it or keeping its lock. */
    void (*salvage)(tg_receipt *receipt);
    /* Stores the link's `state`. */
    tg_sb_call *(*save_state)(tg_broker_link *link,
                              void (*done)(void *context, tg_value result, const tg_error *error),
                              void *context);
} tg_broker;

extern const tg_broker tg_plain_broker, tg_service_bus_broker;

static inline const tg_broker *tg_broker_for(const tg_policy *policy)
{
    return policy->service_bus ? &tg_service_bus_broker : &tg_plain_broker;
}

/* Absent once the link is gone. */
static inline tg_bytes tg_broker_link_name(const tg_broker_link *link)
{
    return link->amqp ? tg_amqp_link_name(link->amqp) : (tg_bytes){0};
}

/* Whether the lock that the message is under, its own or its session's, holds. A settlement that
 * has to go round a session's link puts that in doubt. */
static inline bool tg_receipt_is_locked(const tg_receipt *receipt, uint64_t now_ns)
{
    const tg_broker_link *link = receipt->lock.link;
    return link->is_session ? link->lock.expires_ns > now_ns && link->requests == 0
                            : receipt->lock.expires_ns > now_ns;
}

/* And whether its session's state is at hand. */
static inline bool tg_receipt_is_usable(const tg_receipt *receipt, uint64_t now_ns)
{
    const tg_broker_link *link = receipt->lock.link;
    return tg_receipt_is_locked(receipt, now_ns) && !(link->is_session && link->state_read);
}

/* The same for every delivery of a message, but not for its copies. 0 if the broker does not number
 * its messages. */
static inline uint64_t tg_receipt_key(const tg_receipt *receipt)
{
    tg_random mixer = {receipt->lock.link->entity->address_hash +
                       (uint64_t)receipt->sequence_number};
    return receipt->sequence_number == 0 ? 0 : tg_random_next(&mixer);
}

/* Before a receipt's memory is reused. No event follows for it. */
void tg_receipt_forget(tg_receipt *receipt);

#endif
