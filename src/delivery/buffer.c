/* Credit counts messages, not bytes, and what a broker has begun to send cannot be called back. So
 * credit goes by an estimate, and what arrives against it and does not fit is dropped as it comes
 * and handed back. Ceasing to read instead would also hold up the replies that keep locks alive. */
#include "delivery/buffer.h"

#include "base/units.h"
#include "delivery/queue.h"
#include "delivery/source.h"

#include <stdlib.h>

/* How long a core stays wary after a message did not fit. */
#define CROWDED_NS TG_MINUTE
/* A link that gets nothing for this long keeps its credit, but holds up no other. */
#define TURN_SILENCE_NS TG_SECOND

struct tg_buffer {
    size_t share;
    size_t planned;      /* what credit may fill; the rest is for copies and unforeseen sizes */
    size_t overdraft;    /* the size of the latest message to cross `planned` */
    const tg_link *turn; /* while it is crowded, the last link to be given credit */
    uint64_t turn_until_ns, crowded_until_ns;
    tg_list waiting; /* links */
    bool is_full;
};

void tg_buffer_init(tg_context *context)
{
    const tg_policy *policy = context->policy;
    const uint64_t share = tg_team_share(context->team, context->core, policy->max_buffer);
    context->buffer = TG_NEW(struct tg_buffer);
    context->buffer->share = (size_t)share;
    const uint64_t reserve = (1 + TG_BUFFERS_PER_SEND) * policy->max_message_size;
    context->buffer->planned = (size_t)(share - TG_MIN(reserve, share / 2));
    tg_list_init(&context->buffer->waiting);
}

void tg_buffer_fini(tg_context *context)
{
    free(context->buffer);
}

static size_t used_bytes(const tg_context *context)
{
    return tg_holdings_bytes(context) + tg_holdings_copy_bytes(context);
}

size_t tg_buffer_room(const tg_context *context)
{
    const size_t most = context->buffer->planned - context->buffer->planned / 8;
    return most - TG_MIN(used_bytes(context), most);
}

bool tg_buffer_has_reserve(const tg_context *context)
{
    return used_bytes(context) < context->buffer->planned;
}

/* A lone copy of a message of up to an eighth of the share is always allowed: the reserve has room
 * for it, unless messages of unforeseen size have taken that. */
bool tg_buffer_fits_copy(const tg_held *held)
{
    const tg_context *context = held->context;
    const size_t share = context->buffer->share, size = held->delivery.message.encoded.len;
    return used_bytes(context) + TG_BUFFERS_PER_SEND * size <= share ||
           (tg_holdings_copy_bytes(context) == 0 && size <= share / 8);
}

/* Sizes are not known in advance, so this goes by the largest of late, or at first by the limit.
 * One large message must not hold the credit down for ever. */
static uint64_t expected_size(tg_source *source)
{
    const uint64_t now_ns = source->context->sched->now_ns;
    if (now_ns - source->sizes_since_ns >= TG_SECOND && source->largest_lately != 0) {
        source->sizes_since_ns = now_ns;
        source->largest_before = TG_MAX(source->largest_lately, source->largest_before / 2);
        source->largest_lately = 0;
    }
    const size_t largest = TG_MAX(source->largest_lately, source->largest_before);
    return largest ? largest : source->context->policy->max_message_size;
}

/* Near the limit every link may still have one credit, though only one message is sure to fit.
 * After a message has not fitted, the links take turns, or the slowest link's message would be
 * handed back again and again. */
static bool may_fetch_one(tg_link *link)
{
    struct tg_buffer *buffer = link->context->buffer;
    const uint64_t now_ns = link->context->sched->now_ns;
    if (link->credit > 0 || now_ns >= buffer->crowded_until_ns)
        return true;
    if (buffer->turn && !tg_link_is_past(link, buffer->turn_until_ns))
        return false;
    buffer->turn = link;
    buffer->turn_until_ns = now_ns + TURN_SILENCE_NS;
    return true;
}

uint64_t tg_buffer_afford(tg_link *link, uint64_t promised)
{
    const tg_context *context = link->context;
    const uint64_t count =
        tg_buffer_room(context) / (expected_size(link->source) + sizeof(tg_held));
    if (TG_LIKELY(count > promised))
        return count - promised;
    if (tg_count_in_window(link->counts) > 0) /* it is reviewed again as those leave */
        return 0;
    if (tg_buffer_has_reserve(context) && may_fetch_one(link))
        return 1;
    if (!tg_list_linked(&link->memory_node))
        tg_list_append(&context->buffer->waiting, &link->memory_node);
    return 0;
}

void tg_buffer_note_no_credit(const tg_link *link)
{
    struct tg_buffer *buffer = link->context->buffer;
    if (TG_LIKELY(buffer->turn != link))
        return;
    buffer->turn = NULL;
    tg_wake(link->context);
}

static bool can_make_room(const tg_context *context)
{
    const tg_list *movable = tg_queue_line(context, TG_LINE_MOVABLE);
    if (tg_list_empty(movable))
        return false;
    const tg_held *held = TG_CONTAINER_OF(movable->next, tg_held, relief_node);
    return tg_buffer_fits_copy(held) &&
           held->link->source->no_copies_until_ns <= context->sched->now_ns;
}

static void say_it_is_full(const tg_context *context)
{
    tg_log_write(context->log, TG_LOG_WARNING, "buffer_full",
                 "Receiving waits, as messages that have failed fill --max-buffer and cannot go "
                 "back as copies. Raise it, give them a --retry-queue and the right to send there, "
                 "or end them with tripgate give-up");
}

void tg_buffer_review(tg_context *context)
{
    struct tg_buffer *buffer = context->buffer;
    const bool was_full = buffer->is_full;
    const uint32_t *counts = tg_holdings_counts(context);
    buffer->is_full = !tg_buffer_has_reserve(context);
    if (TG_UNLIKELY(buffer->is_full) && !was_full && counts[TG_OUT_OF_LINE] > counts[TG_QUEUED] &&
        tg_holdings_copy_bytes(context) == 0 && !can_make_room(context))
        say_it_is_full(context);
    for (tg_list *node; !buffer->is_full && (node = tg_list_pop(&buffer->waiting));)
        tg_link_touch(TG_CONTAINER_OF(node, tg_link, memory_node));
}

/* The message that crosses the plan always fits, however large, and so do those that were planned
 * for: a single surprise costs no message a delivery. */
bool tg_buffer_admits(tg_link *link, size_t size, size_t others)
{
    struct tg_buffer *buffer = link->context->buffer;
    const size_t before = tg_holdings_bytes(link->context) + others;
    if (TG_UNLIKELY(buffer->turn == link))
        buffer->turn_until_ns = link->context->sched->now_ns + TURN_SILENCE_NS;
    /* What fills the buffer may be waiting for the one message of a stage's own source. */
    if (TG_LIKELY(before + size <= buffer->planned) || link->source->side)
        return true;
    if (before > buffer->planned)
        return before + size <= TG_MAX(buffer->share, buffer->planned + buffer->overdraft);
    buffer->overdraft = size;
    return true;
}

void tg_buffer_note_overflow(const tg_link *link, size_t size)
{
    const tg_context *context = link->context;
    tg_source *source = link->source;
    source->largest_lately = TG_MAX(source->largest_lately, size);
    context->buffer->crowded_until_ns = context->sched->now_ns + CROWDED_NS;
    tg_counter_add(&context->stats->received, 1);
    tg_counter_add(&context->stats->fates[TG_FATE_HANDED_BACK], 1);
    tg_counter_add(&source->stats->received, 1);
    tg_counter_add(&source->stats->fates[TG_FATE_HANDED_BACK], 1);
    tg_log_write(
        context->log, TG_LOG_WARNING, "buffer_overflow",
        "A message of %s goes back to %s: it was fetched in the hope of a smaller one, and "
        "does not fit --max-buffer now",
        tg_size_text(size).text, source->entity.address);
}
