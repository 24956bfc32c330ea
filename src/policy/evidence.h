/* What has lately succeeded and failed, for each kind of message. A kind is known by a hash.
 *
 * Every question here is about the time since some failure. So only a sample of successes is noted
 * until there has been one, and only kinds that have had one are tracked. A success then writes to
 * its own core's counters; failures and questions take a lock and merge those. Any thread, each
 * with its own core number. Times are monotonic, and on one core those of a success and a failure
 * must differ. */
#ifndef TG_POLICY_EVIDENCE_H
#define TG_POLICY_EVIDENCE_H

#include "policy/history.h"

enum {
    TG_KINDS_MAX = 2048, /* further kinds share their evidence */
};

typedef struct tg_evidence tg_evidence;

typedef struct tg_evidence_config {
    unsigned cores;
    uint64_t window_ns;
    double poison_percent;
    uint64_t memory_ns; /* successes are noted for this long after a failure */
    uint64_t trial_ns;  /* between the trials of a kind that is down */
} tg_evidence_config;

tg_evidence *tg_evidence_new(const tg_evidence_config *config);
void tg_evidence_free(tg_evidence *evidence);

/* While this is false, no success need be noted and no kind is down. */
bool tg_evidence_is_wanted(const tg_evidence *evidence, uint64_t now_ns);

typedef struct tg_success {
    uint64_t kind, began_ns, ended_ns;
    bool fresh; /* it was the message's first call */
} tg_success;

/* True if it brings back a kind that may have been down. */
bool tg_evidence_note_success(tg_evidence *evidence, unsigned core, tg_success success);

/* For a success now and then, whether or not evidence is wanted: it may be the witness of a message
 * that has failed in another process, and whose copy has yet to come here. */
void tg_evidence_sample_success(tg_evidence *evidence, unsigned core, uint64_t kind_hash,
                                uint64_t began_ns);

/* When a call last succeeded, or else when successes began to be noted. */
uint64_t tg_evidence_last_success_ns(const tg_evidence *evidence);

typedef enum tg_failure_type {
    TG_FAILURE_RETRY,
    TG_FAILURE_CUT_OFF,   /* a retry, as the service went away during the call */
    TG_FAILURE_BYSTANDER, /* likewise, beside a message that is suspected of killing it */
    TG_FAILURE_REFUSAL,   /* a bare 4xx */
    TG_FAILURE_UNAVAILABLE,
    TG_FAILURE_THROTTLED,
} tg_failure_type;

/* Before the failure enters the history, of which this sets `counted_as`. True if three messages
 * that have not stepped aside have now been throttled with no success between. */
bool tg_evidence_note_failure(tg_evidence *evidence, uint64_t kind_hash, tg_history *history,
                              tg_failure_type type, uint64_t now_ns);

/* A batch of `size` drew retry, yet each of its messages then succeeded: the service fails by
 * chance. Halving hides that from the kinds, as few messages fail all the way down to a call of
 * their own. So it counts against every kind, as if each message had failed. */
void tg_evidence_note_chance_failure(tg_evidence *evidence, uint32_t size, uint64_t now_ns);

/* Whether, within the last window, a message was throttled and a success followed before there was
 * cause for a pause: the service throttles some messages, such as one tenant's, not its caller. */
bool tg_evidence_throttles_some(tg_evidence *evidence, uint64_t now_ns);

/* What the evidence says about one message. */
typedef struct tg_facts {
    bool kind_is_well;     /* few others of its kind draw retry, and few batches by chance */
    uint64_t recovered_ns; /* when its kind was first seen to be well after it was not; or 0 */
    uint64_t cut_off_ns;   /* when the service last went away during any call; or 0 */
    bool many_are_spared;  /* more than TG_FEW sessions of its kind, lately: see session_run.h */
    /* A call that began after the message's last failure has succeeded. */
    bool kind_succeeded_since, any_succeeded_since;
    bool kind_succeeded_earlier;  /* likewise, after its `earlier_failed_ns` */
    bool others_succeed;          /* within the last window */
    uint64_t succeeding_since_ns; /* with no gap longer than that */
    /* More than TG_FEW others of its kind have failed since the last call to succeed began. */
    bool many_fail;
    bool is_in_crowd;     /* and since that call ended, too */
    bool failed_in_crowd; /* at its last failure it was, or came to be, in such a crowd */
} tg_facts;

tg_facts tg_evidence_about(tg_evidence *evidence, uint64_t kind_hash, const tg_history *history,
                           uint64_t now_ns);

/* Whether one of the kind has failed since its last success. */
bool tg_evidence_is_failing(tg_evidence *evidence, uint64_t kind_hash);

/* Whether ten of the kind have. */
bool tg_evidence_has_long_streak(tg_evidence *evidence, uint64_t kind_hash);

/* Whether ten have, and another kind has succeeded since. */
bool tg_evidence_is_down(tg_evidence *evidence, uint64_t kind_hash);

/* True once in each `trial_ns`: a message of a kind that is down should see if it still is. */
bool tg_evidence_claim_trial(tg_evidence *evidence, uint64_t kind_hash, uint64_t now_ns);

#endif
