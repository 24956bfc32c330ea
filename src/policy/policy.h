/* What the options ask of the processors. Read-only once they run. */
#ifndef TG_POLICY_POLICY_H
#define TG_POLICY_POLICY_H

#include "base/strings.h"

#define TG_PREFETCH_AUTO UINT32_MAX

typedef enum tg_breaker_mode {
    TG_BREAKER_ON,
    TG_BREAKER_OFF,
    TG_BREAKER_OBSERVE, /* it changes state and reports, but stops nothing */
} tg_breaker_mode;

typedef struct tg_policy {
    tg_strings sources;
    bool service_bus;

    /* Totals for the process. */
    uint32_t concurrency; /* if it is tuned, at the start */
    bool tunes_concurrency;
    uint32_t max_concurrency;
    uint32_t prefetch;
    uint64_t max_buffer;
    double rate; /* calls a second; 0 is no limit */

    uint32_t batch; /* messages in a call */
    uint64_t batch_wait_ns, batch_bytes;
    uint64_t max_message_size;
    uint32_t max_attempts;
    tg_strings kind_properties;
    double poison_percent;
    uint64_t partial_outage_limit_ns; /* 0 is none */
    uint64_t retry_delay_ns, retry_max_delay_ns;
    uint64_t give_up_after_ns; /* 0 is never */
    uint64_t throttle_max_ns;  /* the cap on a handler's Retry-After */
    uint64_t handler_timeout_ns;
    uint64_t handler_total_timeout_ns; /* for a call and its in-place retries */
    uint32_t call_retries;
    uint64_t call_retry_delay_ns, call_retry_max_delay_ns;
    uint64_t stop_timeout_ns;
    uint64_t coalesce_ns; /* the longest that input may be left to gather; 0 is never */
    char *event_type_property;
    bool unwrap_data_contract;
    char *health_url;
    uint64_t health_timeout_ns;

    tg_breaker_mode breaker_mode;
    tg_strings breaker_exclude; /* kinds of cause */

    bool replies;      /* to each message's reply-to */
    char *publish_to;  /* where the other replies go, or NULL */
    char *retry_queue; /* where copies go, if not to the message's own queue */
    bool retry_hold;   /* never make a copy */

    /* Other brokers. */
    char *dead_letter_address;
    bool dead_letter_reject;

    /* Service Bus. */
    uint64_t lock_renewal_max_ns; /* for a running handler */
    uint64_t link_silence_ns;     /* a receiver that hears nothing this long attaches anew */
    bool sessions;
    tg_strings session_ids; /* none takes the next available */
    uint64_t session_idle_ns;
    uint32_t session_turn; /* messages before a session gives way to a waiting one */

    /* NimBus. */
    char *nimbus_endpoint;
    tg_strings nimbus_event_types; /* that the fallback handler takes; none is all */
    tg_strings nimbus_retries;
} tg_policy;

static inline uint32_t tg_policy_most_slots(const tg_policy *policy)
{
    return policy->tunes_concurrency ? policy->max_concurrency : policy->concurrency;
}

static inline bool tg_policy_sends_replies(const tg_policy *policy)
{
    return policy->replies || policy->publish_to;
}

#endif
