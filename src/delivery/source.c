#include "delivery/source.h"

#include "base/units.h"
#include "brokers/address.h"
#include "delivery/buffer.h"
#include "delivery/sessions.h"

#include <stdlib.h>

/* A broker refuses at once, so a wait for a session that has lasted this long is a real one. */
#define UNREFUSED_NS TG_SECOND
enum {
    TARGETS_MAX = 8
};

/* An address that must be there before any message is received. */
typedef struct target {
    tg_proof proof;
    struct tg_sources *sources;
    const char *use; /* for an error's text */
} target;

struct tg_sources {
    tg_context *context;
    tg_list all;
    target targets[TARGETS_MAX];
    size_t target_count;
    unsigned unproved; /* of those; no link opens before it is 0 */
    bool need_memory;
    bool is_reviewing_links;
    void (*refused)(void *context, const tg_error *error);
    void *refused_context;
};

void tg_source_touch(tg_source *source)
{
    if (tg_list_linked(&source->agenda_node))
        return;
    tg_list_append(&source->context->agenda.sources, &source->agenda_node);
    /* While links are being reviewed, the sources come next anyway. Asking for a further turn then
     * could go on without end. */
    if (!source->context->sources->is_reviewing_links)
        tg_wake(source->context);
}

static void retry_is_due(tg_timer *timer)
{
    tg_source_touch(TG_CONTAINER_OF(timer, tg_source, retry));
}

static tg_source_stats *stats_for(const tg_context *context, const char *address)
{
    const tg_strings *sources = &context->policy->sources;
    for (size_t i = 0; i < sources->count; i++) {
        if (sources->items[i] == address)
            return &context->stats->sources[i];
    }
    return context->stats->sources;
}

tg_source *tg_source_new(tg_context *context, const char *address, const char *session_id,
                         tg_side *side)
{
    const bool stage_has_state = context->stage && context->stage->owns_session_state;
    tg_source *source = TG_NEW(tg_source);
    *source = (tg_source){
        .entity = {context->broker, &tg_link_entity_events, context->policy, context->client,
                   address, &context->team->releases, side ? side->management : NULL,
                   !side && (context->pipeline->uses_session_state || stage_has_state),
                   context->log},
        .context = context,
        .stats = stats_for(context, address),
        .session_id = session_id,
        .takes_any_session = context->policy->sessions && !session_id && !side,
        .side = side,
        .retry.fire = retry_is_due,
        .next_sample_ns = context->team->measures ? 0 : TG_NEVER,
    };
    tg_list_init(&source->links);
    for (size_t role = 0; role < TG_ROLE_COUNT; role++)
        tg_list_init(&source->by_role[role]);
    context->broker->open(&source->entity);
    tg_list_append(&context->sources->all, &source->node);
    tg_source_touch(source);
    return source;
}

void tg_source_free(tg_source *source)
{
    TG_LIST_EACH (node, &source->links)
        tg_link_free(TG_CONTAINER_OF(node, tg_link, source_node));
    tg_amqp_sender_free(source->copy_sender);
    source->context->broker->close(&source->entity);
    tg_timer_cancel(source->context->sched, &source->retry);
    tg_list_remove(&source->node);
    tg_list_remove(&source->agenda_node);
    free(source);
}

/* After a fault that may pass, the first send makes the same checks. */
static void target_was_tried(tg_proof *proof, const tg_error *error)
{
    const target *tried = TG_CONTAINER_OF(proof, target, proof);
    struct tg_sources *sources = tried->sources;
    /* A source that has sessions does not allow a proof's link, which asks for none. */
    if (error && tg_address_is_wrong(error->code) &&
        !(proof->is_source && error->code == TG_ERROR_NOT_ALLOWED)) {
        tg_error report;
        (void)tg_fail(&report, error->code, "cannot %s %s: %s", tried->use, proof->address,
                      error->text);
        sources->refused(sources->refused_context, &report);
    } else if (--sources->unproved == 0) {
        tg_note_news(sources->context);
    }
}

static void prove(struct tg_sources *sources, const char *use, const char *address, bool is_source)
{
    if (!address)
        return;
    TG_ASSERT(sources->target_count < TARGETS_MAX);
    target *self = &sources->targets[sources->target_count++];
    *self = (target){
        {sources->context->client, address, is_source, .done = target_was_tried}, sources, use};
    sources->unproved++;
    tg_proof_start(&self->proof);
}

void tg_sources_require(tg_context *context, const char *address, bool is_source)
{
    prove(context->sources, is_source ? "receive from" : "send to", address, is_source);
}

/* Every core takes every source, but a named session has one lock and so one core. */
void tg_sources_init(tg_context *context, void (*refused)(void *context, const tg_error *error),
                     void *refused_context)
{
    const tg_policy *policy = context->policy;
    context->sources = TG_NEW(struct tg_sources);
    *context->sources =
        (struct tg_sources){context, .refused = refused, .refused_context = refused_context};
    prove(context->sources, "send to --dead-letter-address", policy->dead_letter_address, false);
    prove(context->sources, "send to --publish-to", policy->publish_to, false);
    tg_list_init(&context->sources->all);
    size_t named = 0;
    for (size_t i = 0; i < policy->sources.count; i++) {
        if (policy->session_ids.count == 0)
            tg_source_new(context, policy->sources.items[i], NULL, NULL);
        for (size_t j = 0; j < policy->session_ids.count; j++) {
            if (named++ % context->team->cores == context->core)
                tg_source_new(context, policy->sources.items[i], policy->session_ids.items[j],
                              NULL);
        }
    }
}

void tg_sources_fini(tg_context *context)
{
    TG_LIST_EACH (node, &context->sources->all)
        tg_source_free(TG_CONTAINER_OF(node, tg_source, node));
    for (size_t i = 0; i < context->sources->target_count; i++)
        tg_proof_cancel(&context->sources->targets[i].proof);
    free(context->sources);
}

void tg_sources_each_link(tg_context *context, void (*visit)(tg_link *link))
{
    TG_LIST_EACH (source_node, &context->sources->all) {
        tg_source *source = TG_CONTAINER_OF(source_node, tg_source, node);
        tg_source_touch(source);
        TG_LIST_EACH (node, &source->links)
            visit(TG_CONTAINER_OF(node, tg_link, source_node));
    }
}

bool tg_sources_have_links(const tg_context *context)
{
    TG_LIST_EACH (node, &context->sources->all) {
        if (!tg_list_empty(&TG_CONTAINER_OF(node, tg_source, node)->links))
            return true;
    }
    return false;
}

void tg_source_set_role(tg_link *link, tg_role role)
{
    tg_source *source = link->source;
    if (tg_list_linked(&link->role_node)) {
        if (link->role == role)
            return;
        source->role_counts[link->role]--;
        tg_list_remove(&link->role_node);
    }
    link->role = role;
    source->role_counts[role]++;
    tg_list_append(&source->by_role[role], &link->role_node);
    tg_source_touch(source);
}

static void keep_one_link(tg_source *source)
{
    const uint32_t *counts = source->role_counts;
    if (source->session_id && source->context->gate.flow == TG_SHUT) {
        if (counts[TG_ROLE_PENDING] > 0)
            tg_link_retire(tg_source_oldest(source, TG_ROLE_PENDING));
        return;
    }
    /* A session is not locked again while a handler still runs under its last lock. */
    const bool has_link = source->session_id ? !tg_list_empty(&source->links)
                                             : counts[TG_ROLE_PENDING] + counts[TG_ROLE_BUSY] > 0;
    if (!has_link && !source->is_halted && !tg_timer_is_set(&source->retry))
        tg_link_open(source);
}

static void review(tg_source *source)
{
    const tg_context *context = source->context;
    if ((source->side && !source->side->review(source->side)) || context->gate.is_stopping ||
        context->sources->unproved > 0)
        return;
    if (!source->takes_any_session) {
        keep_one_link(source);
        return;
    }
    context->sources->need_memory |= tg_buffer_room(context) == 0;
    tg_sessions_review(source);
}

void tg_sources_review(tg_context *context)
{
    struct tg_sources *sources = context->sources;
    tg_agenda *agenda = &context->agenda;
    sources->is_reviewing_links = true;
    for (tg_list *node; (node = tg_list_pop(&agenda->links));)
        tg_link_review(TG_CONTAINER_OF(node, tg_link, agenda_node));
    sources->is_reviewing_links = false;
    if (TG_UNLIKELY(sources->need_memory) && tg_buffer_has_reserve(context)) {
        sources->need_memory = false;
        TG_LIST_EACH (node, &sources->all) {
            tg_source *source = TG_CONTAINER_OF(node, tg_source, node);
            if (source->takes_any_session && !tg_list_linked(&source->agenda_node))
                tg_list_append(&agenda->sources, &source->agenda_node);
        }
    }
    if (tg_list_empty(&agenda->sources))
        return;
    for (tg_list *node; (node = tg_list_pop(&agenda->sources));)
        review(TG_CONTAINER_OF(node, tg_source, agenda_node));
    tg_sources_measure(context);
}

void tg_source_works(tg_source *source)
{
    if (source->is_proven && source->failures == 0)
        return;
    if (source->takes_any_session)
        tg_log_write(source->context->log, TG_LOG_INFO, "attached", "Receiving sessions from %s",
                     source->entity.address);
    if (source->failures > 0)
        tg_amqp_client_note_recovery(source->context->client);
    source->is_proven = true;
    source->failures = 0;
    tg_source_touch(source);
}

void tg_source_give_up(tg_source *source, const tg_error *error)
{
    const struct tg_sources *sources = source->context->sources;
    const tg_error report = tg_source_halt(source, error);
    sources->refused(sources->refused_context, &report);
}

void tg_source_failed(tg_source *source, const tg_error *error)
{
    const tg_context *context = source->context;
    const char *address = source->entity.address;
    tg_amqp_client_note_refusal(context->client, error);
    /* One session's lock says nothing about the others; and links that fail together count once. */
    if (source->takes_any_session && error->code == TG_ERROR_LOCK_LOST) {
        tg_counter_add(&context->stats->locks_lost, 1);
        tg_log_write_about(
            context->log, &(tg_log_subject){.source = address}, TG_LOG_WARNING, "lock_lost",
            "A session of %s lost its lock and will be delivered again: %s", address, error->text);
        return;
    }
    if (tg_timer_is_set(&source->retry))
        return;
    const uint64_t wait_ns =
        tg_amqp_backoff_ns(tg_amqp_client_settings(context->client), ++source->failures);
    tg_timer_after(context->sched, &source->retry, wait_ns);

    const char *advice = context->broker->advise(&source->entity, error->code);
    tg_error report;
    (void)tg_fail(&report, error->code, "cannot receive from %s%s%s%s: %s", address,
                  advice ? " (" : "", advice ? advice : "", advice ? ")" : "", error->text);
    tg_bulletin_post(&context->stats->broker_error, tg_sched_unix_ms(context->sched), NULL,
                     report.text);
    if (advice && !source->is_proven)
        context->sources->refused(context->sources->refused_context, &report);
    else
        tg_log_write_about(context->log, &(tg_log_subject){.source = address},
                           advice ? TG_LOG_ERROR : TG_LOG_WARNING,
                           error->code == TG_ERROR_DISABLED ? "entity_disabled" : "link_lost",
                           "Attaching again in %s; %s", tg_wait_text(wait_ns).text, report.text);
}

static bool is_attached(const tg_source *source)
{
    const uint32_t *counts = source->role_counts;
    if (source->is_halted)
        return false;
    if (counts[TG_ROLE_BUSY] + counts[TG_ROLE_SPARE] + counts[TG_ROLE_BLOCKED] > 0)
        return true;
    if (tg_timer_is_set(&source->retry))
        return false;
    /* It wants no session just now, or it is replacing a link that worked. */
    if (counts[TG_ROLE_PENDING] == 0 || (source->is_proven && source->failures == 0))
        return true;
    const tg_link *link = tg_source_oldest(source, TG_ROLE_PENDING);
    return source->takes_any_session && link->broker.amqp &&
           source->context->sched->now_ns - link->opened_ns >= UNREFUSED_NS;
}

void tg_sources_measure(const tg_context *context)
{
    bool attached = context->sources->unproved == 0;
    uint64_t sessions_awaited = 0;
    TG_LIST_EACH (node, &context->sources->all) {
        const tg_source *source = TG_CONTAINER_OF(node, tg_source, node);
        attached = attached && (source->side || is_attached(source));
        if (source->takes_any_session)
            sessions_awaited += source->role_counts[TG_ROLE_PENDING];
    }
    tg_counter_set(&context->stats->attached, attached);
    tg_counter_set(&context->stats->sessions_awaited, sessions_awaited);
}
