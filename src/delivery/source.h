/* One address on one core: it keeps the right number of links open. Owner core only. */
#ifndef TG_DELIVERY_SOURCE_H
#define TG_DELIVERY_SOURCE_H

#include "delivery/link.h"

typedef struct tg_source {
    tg_entity entity;
    tg_context *context;
    tg_source_stats *stats;
    tg_list node, agenda_node;
    const char *session_id; /* the one session it takes, or NULL */
    bool takes_any_session; /* the next available, on several links */
    tg_side *side;          /* NULL for the user's sources */

    tg_list links;
    tg_list by_role[TG_ROLE_COUNT]; /* each oldest first */
    uint32_t role_counts[TG_ROLE_COUNT];

    bool is_proven;          /* it has worked, so a refusal is worth waiting out */
    bool is_halted;          /* by a message that it can neither take nor reject */
    uint32_t failures;       /* in a row */
    tg_timer retry;          /* no link opens while this is set */
    uint64_t next_sample_ns; /* of a settlement's time */

    /* buffer.c's: message sizes, 0 before the first. */
    size_t largest_lately, largest_before;
    uint64_t sizes_since_ns;

    /* copier.c's. */
    tg_amqp_sender *copy_sender;
    uint32_t copy_failures;
    uint64_t no_copies_until_ns;
} tg_source;

/* Makes this core's sources, which attach once the addresses to send to have been tried. `refused`
 * gets the broker's refusal of an address that has never worked, for a reason that waiting will not
 * mend. */
void tg_sources_init(tg_context *context, void (*refused)(void *context, const tg_error *error),
                     void *refused_context);
void tg_sources_fini(tg_context *context);

/* See tg_stage_require(). */
void tg_sources_require(tg_context *context, const char *address, bool is_source);

/* Works through the agenda. */
void tg_sources_review(tg_context *context);

/* Puts every source on the agenda too. */
void tg_sources_each_link(tg_context *context, void (*visit)(tg_link *link));
bool tg_sources_have_links(const tg_context *context);

/* Publishes whether they are attached. */
void tg_sources_measure(const tg_context *context);

/* Both strings must outlive it. */
tg_source *tg_source_new(tg_context *context, const char *address, const char *session_id,
                         tg_side *side);
void tg_source_free(tg_source *source);

/* Has it open and retire links at the end of the turn. */
void tg_source_touch(tg_source *source);

void tg_source_set_role(tg_link *link, tg_role role);

/* The role must have a link. */
static inline tg_link *tg_source_oldest(const tg_source *source, tg_role role)
{
    return TG_CONTAINER_OF(source->by_role[role].next, tg_link, role_node);
}

/* A link has shown that the source works, or has failed. */
void tg_source_works(tg_source *source);
void tg_source_failed(tg_source *source, const tg_error *error);

/* The source takes no more messages. Returns the error that the route's status now shows. */
static inline tg_error tg_source_halt(tg_source *source, const tg_error *cause)
{
    const tg_context *context = source->context;
    tg_error report;
    (void)tg_fail(&report, cause->code, "cannot go on receiving from %s: %s",
                  source->entity.address, cause->text);
    source->is_halted = true;
    tg_bulletin_post(&context->stats->broker_error, tg_sched_unix_ms(context->sched), NULL,
                     report.text);
    return report;
}

/* Halts the source, and tells the receiver to stop with the error. */
void tg_source_give_up(tg_source *source, const tg_error *error);

#endif
