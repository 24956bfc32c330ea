/* One address on one core: it keeps the right number of lanes open. Owner core only. */
#ifndef TG_DELIVERY_SOURCE_H
#define TG_DELIVERY_SOURCE_H

#include "delivery/lane.h"

/* What a stage knows a source of its own by. Such a source brings one message at a time, and takes
 * no share of the prefetch. Embedded in its owner, and outlives the source. */
typedef struct tg_side {
    tg_sb_management *management; /* of its entity; borrowed */
    /* At the end of a turn in which anything happened to it. Returns whether it should have a lane.
     * It may free the source, and then returns false. */
    bool (*review)(struct tg_side *side);
} tg_side;

typedef struct tg_source {
    struct tg_processor *processor;
    tg_list node, review_node;
    const char *address;
    const char *session_id; /* the one session it takes, or NULL */
    bool any_session;       /* it takes the next available, on several lanes */
    tg_side *side;          /* NULL for the user's sources */

    tg_list lanes;
    tg_list by_role[TG_ROLE_COUNT]; /* each oldest first */
    uint32_t role_counts[TG_ROLE_COUNT];

    bool proven;       /* it has worked, so a refusal is worth waiting out */
    bool halted;       /* by a message that it can neither take nor reject */
    uint32_t failures; /* in a row */
    tg_timer retry;    /* no lane opens while this is set */

    /* Message sizes, for the credit that memory allows; 0 before the first. */
    size_t largest_lately, largest_before;
    uint64_t sizes_since_ns;

    /* Service Bus. */
    uint64_t address_hash;
    tg_lane *sessions; /* the open lanes, by session id */
    tg_sb_management *management;
    tg_lock_keeper locks;
    tg_amqp_sender *retry_sender; /* NULL where a copy would fan out or reorder */
    uint64_t no_copies_until_ns;
} tg_source;

/* Both strings must outlive it. It adds itself to the processor, which frees it in the end. */
tg_source *tg_source_new(struct tg_processor *processor, const char *address,
                         const char *session_id, tg_side *side);
void tg_source_free(tg_source *source);

/* Asks for tg_source_review() at the end of the turn. */
void tg_source_touch(tg_source *source);

/* Opens and retires lanes. */
void tg_source_review(tg_source *source);

void tg_source_set_role(tg_lane *lane, tg_role role);

/* Works out an open lane's role anew, and retires a session that has been idle too long. */
void tg_source_assess(tg_lane *lane);

/* A lane has shown that the source works, or has failed. */
void tg_source_works(tg_source *source);
void tg_source_failed(tg_source *source, const tg_error *error);

#endif
