#include "delivery/stage.h"

#include "delivery/copier.h"
#include "delivery/probe.h"
#include "delivery/queue.h"
#include "delivery/replier.h"
#include "delivery/report.h"
#include "delivery/source.h"
#include "delivery/verdict.h"

void **tg_stage_data(tg_delivery *delivery)
{
    return &tg_held_of(delivery)->staged;
}

void tg_stage_pass(tg_delivery *delivery)
{
    tg_held *held = tg_held_of(delivery);
    held->is_screened = true;
    tg_probe_note_arrival(held->context);
    if (!tg_verdict_obey_order(held))
        tg_queue_enter(held);
}

void tg_stage_hold_back(tg_delivery *delivery)
{
    tg_held *held = tg_held_of(delivery);
    tg_held_trouble(held)->is_out_of_line = true;
    tg_held_move(held, TG_WAITING);
    held->waits = TG_FOR_STAGE;
}

void tg_stage_unscreen(tg_delivery *delivery)
{
    tg_held_of(delivery)->is_screened = false;
}

void tg_stage_begin_storing(tg_delivery *delivery)
{
    tg_held_move(tg_held_of(delivery), TG_STORING);
}

void tg_stage_carry_out(tg_delivery *delivery, tg_action action)
{
    tg_verdict_carry_out(tg_held_of(delivery), action);
}

void tg_stage_recall(tg_delivery *delivery, const tg_history *history)
{
    tg_held_recall(tg_held_of(delivery), history);
}

const tg_history *tg_stage_history(const tg_delivery *delivery)
{
    return &tg_held_of(delivery)->trouble.history;
}

int64_t tg_stage_plan_successor(tg_delivery *delivery, tg_history *history)
{
    tg_held_of(delivery)->trouble.has_successor = true;
    return tg_copy_due_ms(&delivery->message, tg_copier_prepare(tg_held_of(delivery), history));
}

bool tg_stage_others_have_succeeded(const tg_delivery *delivery)
{
    return tg_held_of(delivery)->trouble.failure.before.any_succeeded_since;
}

bool tg_stage_is_stopping(const tg_stage *stage)
{
    return stage->host.context->gate.is_stopping;
}

static tg_link *link_of(const tg_delivery *delivery)
{
    return tg_held_of(delivery)->link;
}

int64_t tg_stage_broker_time_ms(const tg_delivery *delivery)
{
    return tg_link_broker_time_ms(link_of(delivery));
}

tg_sb_management *tg_stage_management(const tg_delivery *delivery)
{
    return link_of(delivery)->broker.entity->management;
}

void tg_stage_require(tg_stage *stage, const char *address, bool is_source)
{
    tg_sources_require(stage->host.context, address, is_source);
}

tg_amqp_sender *tg_stage_reply_sender(tg_stage *stage, tg_bytes address, tg_error *error)
{
    return tg_replier_sender(stage->host.context, address, error);
}

tg_buf *tg_stage_session_state(const tg_delivery *delivery)
{
    return &link_of(delivery)->broker.state.bytes;
}

tg_sb_call *tg_stage_save_session_state(const tg_delivery *delivery,
                                        void (*done)(void *context, tg_value result,
                                                     const tg_error *error),
                                        void *context)
{
    tg_link *link = link_of(delivery);
    return link->context->broker->save_state(&link->broker, done, context);
}

void tg_stage_let_session_go(const tg_delivery *delivery, const tg_error *error)
{
    if (error)
        tg_link_drop(link_of(delivery), error);
    else
        tg_link_retire(link_of(delivery));
}

void tg_side_open(tg_stage *stage, tg_side *side, const char *address, const char *session_id)
{
    side->source = tg_source_new(stage->host.context, address, session_id, side);
    side->source->is_proven = session_id != NULL;
}

void tg_side_close(tg_side *side)
{
    tg_source_free(side->source);
}

bool tg_side_has_link(const tg_side *side)
{
    return !tg_list_empty(&side->source->links);
}

bool tg_side_has_failed(const tg_side *side)
{
    return side->source->failures > 0;
}

bool tg_side_may_receive(const tg_side *side)
{
    return side->source->context->gate.flow != TG_SHUT;
}

void tg_side_retire(tg_side *side)
{
    tg_source_touch(side->source);
    TG_LIST_EACH (node, &side->source->links)
        tg_link_retire(TG_CONTAINER_OF(node, tg_link, source_node));
}

tg_side *tg_stage_side_of(const tg_delivery *delivery)
{
    return link_of(delivery)->source->side;
}
