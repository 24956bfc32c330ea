/* The user's handler, and the service behind it. */
#include "call/builtin.h"
#include "sim/world.h"

#include <stdlib.h>

#define DEAFNESS_NS (20 * TG_MINUTE)
#define EACH_OF_BATCH(call, first) for (sim_call * (call) = (first); (call); (call) = (call)->next)

const char *sim_answer_name(sim_answer answer)
{
    static const char *const names[] = {"ok",   "500",     "503",     "429",         "400",
                                        "none", "erratic", "cut off", "dead-letter", "cancelled"};
    return names[answer];
}

void sim_set_outage(sim_world *world, sim_outage outage)
{
    sim_trace(world, "-- the service answers \"%s\" to %u%% of %s", sim_answer_name(outage.answer),
              outage.answer == SIM_OK ? 100 : outage.percent,
              outage.victims_only ? "the victims" : "all");
    world->outage = outage;
    if (world->outage_began_ns == 0)
        world->outage_began_ns = world->time.now_ns;
}

/* An outage strikes a call, however many messages that has. */
static sim_answer draw_outage(sim_world *world, const sim_call *first)
{
    const sim_outage *outage = &world->outage;
    bool is_exposed = !outage->victims_only;
    for (const sim_call *call = first; call; call = call->next)
        is_exposed |= call->message->label.is_victim;
    if (outage->answer == SIM_OK || !is_exposed || !sim_chance(&world->random, outage->percent))
        return SIM_OK;
    return outage->answer == SIM_ERRATIC
               ? (sim_answer)(SIM_500 + tg_random_below(&world->random, SIM_ERRATIC - SIM_500))
               : outage->answer;
}

static sim_answer answer_by_nature(const sim_message *message)
{
    const sim_label *label = &message->label;
    const bool is_first = message->calls == 1;
    switch (label->nature) {
    case SIM_FLAKY:
        return is_first ? SIM_500 : SIM_OK;
    case SIM_HANGS:
    case SIM_DEAF:
        return is_first ? SIM_SILENCE : SIM_OK;
    case SIM_INVALID:
        return SIM_VERDICT;
    case SIM_POISON:
        return SIM_500;
    case SIM_REJECTED:
        return SIM_400;
    case SIM_KILLER:
        return SIM_CUT_OFF;
    default:
        return SIM_OK;
    }
}

static void answer_all(sim_call *first, sim_answer answer)
{
    EACH_OF_BATCH (call, first) {
        call->answer = answer;
        call->is_shared = first->next != NULL;
    }
}

/* Whether the reply to a batch can say this of one message, and complete the others. */
static bool can_be_exception(const sim_world *world, sim_answer answer)
{
    return world->plan.names_exceptions && answer != SIM_400 && answer != SIM_SILENCE &&
           answer != SIM_CUT_OFF;
}

/* The service goes through a batch in order, and leaves a session at its first exception. */
static void draw_answers(sim_world *world, sim_call *first)
{
    const bool is_dead = world->time.now_ns < world->killed_until_ns;
    const sim_answer outage = is_dead ? SIM_503 : draw_outage(world, first);
    if (outage != SIM_OK && (is_dead || !world->outage.victims_only)) {
        answer_all(first, outage);
        return;
    }
    const sim_call *exception = NULL;
    EACH_OF_BATCH (call, first) {
        const sim_label *label = &call->message->label;
        call->is_shared = exception && world->plan.sessions > 0 &&
                          exception->message->label.session == label->session &&
                          exception->message->label.source == label->source;
        call->answer = call->is_shared                        ? SIM_YIELDED
                       : outage != SIM_OK && label->is_victim ? outage
                                                              : answer_by_nature(call->message);
        if (call->answer == SIM_OK || call->is_shared)
            continue;
        if (!can_be_exception(world, call->answer)) {
            answer_all(first, call->answer);
            return;
        }
        exception = call;
    }
}

static sim_call *begin(sim_process *process, tg_delivery *whole)
{
    sim_world *world = process->world;
    sim_call *first = NULL, **place = &first;
    sim_faults_step(world, true);
    for (size_t i = 0; i < tg_batch_size(whole); i++, place = &(*place)->next) {
        tg_delivery *delivery = tg_batch_item(whole, i);
        sim_call *call = *place = TG_NEW(sim_call);
        *call = (sim_call){.core = &process->cores[tg_delivery_core(delivery)],
                           .delivery = delivery,
                           .whole = whole,
                           .leader = first,
                           .message = sim_message_of(world, tg_delivery_message(delivery)),
                           .began_ns = world->time.now_ns};
        sim_check_call(call);
        tg_list_append(&process->calls, &call->node);
        tg_list_append(&process->unheard_calls, &call->unheard_node);
    }
    TG_ASSERT(first);
    first->core->running++;
    draw_answers(world, first);
    return first;
}

static void kill_service(sim_world *world)
{
    sim_trace(world, "-- the service dies");
    world->report->outcome.kills++;
    world->killed_until_ns = world->time.now_ns + world->settings->retry_delay_ns / 2;
    TG_LIST_EACH (process_node, &world->processes) {
        TG_LIST_EACH (node, &TG_CONTAINER_OF(process_node, sim_process, node)->calls) {
            sim_call *call = TG_CONTAINER_OF(node, sim_call, node);
            if (call != call->leader || call->is_deaf || call->timed_out)
                continue;
            answer_all(call, SIM_CUT_OFF);
            tg_timer_at(&world->time.sched, &call->timer, world->time.now_ns);
        }
    }
}

static tg_verdict succeed(const sim_world *world, const sim_call *call)
{
    const sim_message *message = call->message;
    if (message->label.nature == SIM_UNWANTED)
        return TG_DISCARD;
    if (message->label.nature == SIM_HANDED_OFF)
        return TG_HANDOFF;
    const tg_bytes number = {(const char *)&message->number, sizeof message->number};
    if (world->plan.session_state)
        (void)tg_delivery_set_session_state(call->delivery, number);
    if (world->plan.replies)
        tg_delivery_reply(call->delivery, number, NULL);
    return TG_COMPLETE;
}

/* As the built-in HTTP handler would put it. */
static tg_verdict verdict_of(sim_world *world, const sim_call *call, tg_delivery *delivery)
{
    switch (call->answer) {
    case SIM_OK:
        return succeed(world, call);
    case SIM_500:
        return tg_delivery_fail(delivery, TG_RETRY, "Http500", "it failed");
    case SIM_503:
        return tg_delivery_fail(delivery, TG_UNAVAILABLE, "Http503", "it is down");
    case SIM_429:
        if (!world->story && sim_chance(&world->random, 70))
            tg_delivery_retry_after(delivery,
                                    sim_between(&world->random, 100 * TG_MILLISECOND, TG_MINUTE));
        return TG_THROTTLED;
    case SIM_400:
        tg_call_note_bare_refusal(delivery);
        return tg_delivery_fail(delivery, TG_DEAD_LETTER, "Http400", "it was refused");
    case SIM_CUT_OFF:
        tg_call_note_cut_off(delivery);
        return tg_delivery_fail(delivery, TG_RETRY, "ConnectionLost", "it went away");
    case SIM_VERDICT:
        return tg_delivery_fail(delivery, TG_DEAD_LETTER, "Invalid", "it can never succeed");
    default:
        return TG_CANCELLED;
    }
}

/* The call has its effect, if any. */
static tg_verdict finish(sim_call *first)
{
    const sim_process *process = first->core->process;
    sim_world *world = process->world;
    bool kills = false;
    first->core->running--;
    EACH_OF_BATCH (call, first) {
        tg_list_remove(&call->node);
        kills |= call->answer == SIM_CUT_OFF && call->message->label.nature == SIM_KILLER;
    }
    if (kills && world->time.now_ns >= world->killed_until_ns && !process->crashed)
        kill_service(world);
    EACH_OF_BATCH (call, first)
        sim_note_finish(call);
    if (!first->next || first->is_shared)
        return verdict_of(world, first, first->whole);
    /* It says nothing of those that it left out, as their session's exception speaks for them. */
    EACH_OF_BATCH (call, first) {
        if (!call->is_shared)
            tg_batch_set_verdict(call->delivery, verdict_of(world, call, call->delivery));
    }
    return TG_COMPLETE;
}

static uint64_t draw_service_ns(sim_world *world)
{
    const sim_plan *plan = &world->plan;
    return plan->least_service_ns +
           tg_random_below(&world->random, plan->service_ns - plan->least_service_ns);
}

static void forget(sim_call *call)
{
    tg_list_remove(&call->unheard_node);
    free(call);
}

static tg_verdict run_inline(tg_delivery *delivery, void *context)
{
    sim_call *call = begin(context, delivery);
    sim_world *world = call->core->process->world;
    world->time.now_ns += draw_service_ns(world);
    if (call->answer == SIM_SILENCE)
        answer_all(call, SIM_500);
    const tg_verdict verdict = finish(call);
    for (sim_call *next; call; call = next) {
        next = call->next;
        forget(call);
    }
    return verdict;
}

static void answer(tg_timer *timer)
{
    sim_call *call = TG_CONTAINER_OF(timer, sim_call, timer);
    const tg_verdict verdict = finish(call);
    tg_delivery_finish(call->whole, verdict);
}

/* It yields after a while, or finishes if that comes sooner. A deaf call ends with its process. */
static void cancel(tg_delivery *delivery, tg_cancel reason, void *context)
{
    (void)delivery;
    sim_call *call = context;
    sim_world *world = call->core->process->world;
    EACH_OF_BATCH (each, call)
        each->timed_out |= reason == TG_CANCEL_TIMEOUT;
    if (!tg_list_linked(&call->node))
        return;
    const uint64_t due_ns = world->time.now_ns + draw_service_ns(world);
    const bool ignores = call->is_deaf ? reason < TG_CANCEL_SHUTDOWN
                                       : reason < TG_CANCEL_TIMEOUT && !world->plan.heeds_pause;
    if (ignores || call->timer.due_ns <= due_ns)
        return;
    answer_all(call, call->timed_out ? SIM_SILENCE : SIM_YIELDED);
    tg_timer_at(&world->time.sched, &call->timer, due_ns);
}

static uint64_t draw_duration_ns(sim_world *world, sim_call *first)
{
    const uint64_t long_ns = world->settings->handler_timeout_ns / 4 * 3;
    if (first->answer == SIM_SILENCE)
        return DEAFNESS_NS;
    EACH_OF_BATCH (call, first) {
        if (call->message->label.nature == SIM_SLOW)
            return long_ns;
    }
    if (sim_chance(&world->random, world->plan.straggler_percent))
        return tg_random_below(&world->random, long_ns);
    return draw_service_ns(world);
}

static void start_call(tg_delivery *delivery, void *context)
{
    sim_call *call = begin(context, delivery);
    sim_world *world = call->core->process->world;
    EACH_OF_BATCH (each, call)
        call->is_deaf |= each->message->label.nature == SIM_DEAF && each->answer == SIM_SILENCE &&
                         each->message->calls == 1;
    if (call->is_deaf) { /* it outlasts the renewal of its lock, and may have the only slot */
        EACH_OF_BATCH (each, call) {
            each->is_deaf = true;
            sim_touch_message(call->core, each->message);
        }
        if (!world->story)
            sim_allow_delay(world, DEAFNESS_NS, true);
    }
    call->timer.fire = answer;
    tg_timer_at(&world->time.sched, &call->timer,
                world->time.now_ns + draw_duration_ns(world, call));
    tg_delivery_on_cancel(delivery, cancel, call);
}

/* Middleware, as that runs just when the receiver learns of a verdict. */
static tg_verdict end_call(tg_delivery *delivery, tg_verdict verdict, void *context)
{
    sim_process *process = context;
    TG_LIST_EACH (node, &process->unheard_calls) {
        sim_call *call = TG_CONTAINER_OF(node, sim_call, unheard_node);
        if (call->delivery == delivery) {
            /* The timeout may have come between the handler's yielding and now. */
            if (call->answer == SIM_YIELDED && verdict == TG_RETRY) {
                call->answer = SIM_SILENCE;
                sim_note_finish(call);
            }
            sim_record_hearing(call);
            forget(call);
        }
    }
    return verdict;
}

/* Reads the message, so that a sanitizer sees one that is gone. */
static void observe(tg_event event, const tg_delivery *delivery, void *context)
{
    sim_digest(context, event + tg_bytes_hash(tg_delivery_id(delivery).bytes, 0));
}

void sim_dependency_install(sim_process *process)
{
    const sim_plan *plan = &process->world->plan;
    tg_pipeline *pipeline = &process->pipeline;
    tg_list_init(&process->unheard_calls);
    pipeline->uses_session_state = plan->session_state;
    if (plan->observed)
        tg_pipeline_observe(pipeline, (tg_observer){observe, process->world});
    tg_handler handler = {.context = process, .takes_batches = true};
    if (plan->runs_inline) {
        handler.run_inline = run_inline;
    } else {
        handler.start_async = start_call;
        tg_pipeline_use(pipeline, (tg_middleware){.after = end_call, .context = process});
    }
    tg_pipeline_route(pipeline, NULL, handler);
}
