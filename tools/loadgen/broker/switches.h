/* The behaviours on which reports about Service Bus disagree, and its limits. Any thread. */
#ifndef TG_BROKER_SWITCHES_H
#define TG_BROKER_SWITCHES_H

#include "base/bytes.h"

/* All zeroes is our best reading of Service Bus. The table in switches.c describes each. */
typedef struct broker_switches {
    /* Delivery counts and locks */
    bool release_counts;
    bool release_to_back;
    bool defer_is_free;
    bool detach_frees_locks;
    bool loss_frees_locks;
    bool loss_is_free;
    bool stale_token_spares_batch;
    bool partitioned;
    bool less_credit_stops;
    bool settle_when_throttled;
    bool links_remember_locks;
    /* Sessions */
    bool session_close_counts;
    bool session_loss_counts;
    bool session_loss_keeps_lock;
    bool hold_empty_session;
    bool described_session_filter;
    bool silent_session_expiry;
    /* Requests, schedules and duplicates */
    bool empty_is_not_found;
    bool token_per_link;
    bool pending_detach_drops;
    bool no_update_disposition;
    bool schedule_ignored;
    bool ttl_from_sending;
    bool duplicates_by_body;
    /* The wire */
    bool drain_unanswered;
    uint64_t drain_delay_ns;
    bool swap_status_keys;
    bool replies_unsettled;
    bool split_dispositions;
    bool reorder_dispositions;
    bool lock_token_annotation;
    bool idle_despite_credit;
    uint64_t echo_flow_period_ns;
    /* Limits; 0 is the default given */
    uint64_t max_frame_size;        /* 64 KiB; plain, 1 MiB */
    uint64_t max_message_size;      /* 256 KiB; plain, 128 MiB */
    uint64_t operations_per_second; /* no limit */
    uint64_t idle_timeout_ns;       /* 2 min */
    uint64_t token_deadline_ns;     /* 20 s */
    uint64_t first_link_ns;         /* 1 min */
    uint64_t connection_idle_ns;    /* 5 min */
    uint64_t link_idle_ns;          /* 10 min */
    uint64_t session_wait_ns;       /* 65 s */
} broker_switches;

typedef enum broker_switch_kind {
    BROKER_SWITCH_FLAG,     /* on or off */
    BROKER_SWITCH_DURATION, /* such as 500ms */
    BROKER_SWITCH_NUMBER,
} broker_switch_kind;

typedef struct broker_switch {
    const char *name; /* such as "release-counts" */
    broker_switch_kind kind;
    size_t offset;
    const char *help; /* one line */
} broker_switch;

/* Ends with a NULL name. */
extern const broker_switch broker_switch_table[];

TG_MUST_USE bool broker_switch_store(broker_switches *switches, const broker_switch *entry,
                                     tg_bytes text, tg_error *error);

/* Applies "NAME=VALUE"; a flag's bare name turns it on. */
TG_MUST_USE bool broker_switch_set(broker_switches *switches, const char *assignment,
                                   tg_error *error);

#endif
