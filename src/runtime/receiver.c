/* Setting up one route. A receiver that is made on its own is the only route of a router. */
#include "base/abi.h"
#include "runtime/router.h"

static tg_router *router_of(const tg_receiver *receiver)
{
    return TG_CONTAINER_OF(receiver->crew, tg_router, crew);
}

tg_receiver *tg_receiver_new(const tg_options *options, tg_error *error)
{
    if (options->config || options->route) {
        tg_fail(error, TG_ERROR_INVALID,
                "--config and --route are for a program that calls tg_router_load()");
        return NULL;
    }
    tg_router *router = tg_router_new(options, error);
    tg_receiver *receiver = router ? tg_router_add_any(router, NULL, options, error) : NULL;
    if (!receiver)
        tg_router_free(router);
    return receiver;
}

void tg_receiver_free(tg_receiver *receiver)
{
    if (receiver)
        tg_router_free(router_of(receiver));
}

const char *tg_receiver_name(const tg_receiver *receiver)
{
    return receiver->name;
}

void tg_receiver_handle_sized(tg_receiver *receiver, const char *event_type,
                              const tg_handler *handler, size_t handler_size)
{
    tg_handler copy;
    if (!TG_ABI_READ(tg_handler, &copy, handler, handler_size, &receiver->setup_error))
        return;
    if (!!copy.run_inline + !!copy.run_blocking + !!copy.start_async == 1)
        tg_pipeline_route(&receiver->pipeline, event_type, copy);
    else
        tg_fail(&receiver->setup_error, TG_ERROR_INVALID,
                "a handler needs exactly one of run_inline, run_blocking and start_async");
}

void tg_receiver_use_sized(tg_receiver *receiver, const tg_middleware *middleware,
                           size_t middleware_size)
{
    tg_middleware copy;
    if (TG_ABI_READ(tg_middleware, &copy, middleware, middleware_size, &receiver->setup_error))
        tg_pipeline_use(&receiver->pipeline, copy);
}

void tg_receiver_observe(tg_receiver *receiver, tg_observer_fn observer, void *context)
{
    tg_pipeline_observe(&receiver->pipeline, (tg_observer){observer, context});
}

void tg_receiver_exclude(tg_receiver *receiver, tg_exclusion_fn exclusion, void *context)
{
    tg_pipeline_exclude(&receiver->pipeline, (tg_exclusion){exclusion, context});
}

void tg_receiver_use_session_state(tg_receiver *receiver)
{
    receiver->pipeline.uses_session_state = true;
}

void tg_receiver_set_log(tg_receiver *receiver, tg_log_fn sink, void *context)
{
    tg_router_set_log(router_of(receiver), sink, context);
}

void tg_receiver_set_clock(tg_receiver *receiver, tg_clock_fn clock, void *context)
{
    receiver->crew->clock = clock;
    receiver->crew->clock_context = context;
}

tg_breaker *tg_receiver_breaker(tg_receiver *receiver)
{
    return receiver->team->breaker;
}

uint64_t tg_receiver_now(const tg_receiver *receiver)
{
    const tg_crew *crew = receiver->crew;
    return (crew->clock ? crew->clock : tg_monotonic_ns)(crew->clock_context);
}

bool tg_receiver_run(tg_receiver *receiver, tg_error *error)
{
    return tg_router_run(router_of(receiver), error);
}

void tg_receiver_stop(tg_receiver *receiver)
{
    tg_route_stop(receiver);
    tg_crew_stop(receiver->crew);
}
