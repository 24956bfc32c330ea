/* Where dead letters are and where they may go: the public calls, and all that they refuse. */
#include "base/abi.h"
#include "brokers/address.h"
#include "client/sweep.h"
#include "nimbus/nimbus.h"
#include "servicebus/wire.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEAD_LETTERS "/$DeadLetterQueue"
#define TRANSFER "/$Transfer"

static bool strip_suffix(char *address, const char *suffix)
{
    char *last = strrchr(address, '/');
    if (!last || !tg_bytes_is_nocase(tg_bytes_of(last), suffix))
        return false;
    *last = '\0';
    return true;
}

/* Sets the job's `address` to the queue where a receiver with these options puts dead letters. If
 * other sources may share that queue, the filter is set to take only this source's. */
static bool locate(tg_sweep_job *job, bool needs_source, tg_error *error)
{
    const tg_client *client = job->client;
    const tg_broker *broker = tg_client_broker(client);
    const char *given = client->options->policy.dead_letter_address;
    job->filter = (tg_filter){&job->sweep->selection, .broker = broker};
    if (!given && !broker->has_dead_letter_queues)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--dead-letter-address is required: the queue that holds the dead letters");
    tg_policy *policy = &client->options->policy;
    if (policy->nimbus_endpoint && policy->sources.count == 0 && !tg_nimbus_resolve(policy, error))
        return false;
    const char *source = tg_client_source(client, error);
    if (!source && (needs_source || !given || policy->sources.count > 0))
        return false;
    job->origin = source ? tg_strdup(source) : NULL;
    bool is_own = false;
    char *own = NULL;
    if (source && broker->has_dead_letter_queues) {
        const bool names_dead_letters = strip_suffix(job->origin, DEAD_LETTERS);
        own = tg_format("%s" DEAD_LETTERS, job->origin);
        if (names_dead_letters)
            strip_suffix(job->origin, TRANSFER);
        is_own = !given || tg_is_same_queue(broker, tg_bytes_of(own), given);
    }
    job->address = tg_strdup(given ? given : own);
    free(own);
    if (source && !is_own && !tg_is_same_queue(broker, tg_bytes_of(source), job->address))
        job->filter.source = job->origin;
    return true;
}

static bool check_attribution(const tg_sweep_job *job, tg_error *error)
{
    return job->filter.unattributed == 0 ||
           tg_fail(error, TG_ERROR_NOT_ALLOWED,
                   "%" PRIu64 " in %s do not say which source they came from, and were left out: "
                   "if they are all %s's, add --assume-source",
                   job->filter.unattributed, job->address, job->origin);
}

static void end_job(tg_sweep_job *job)
{
    tg_filter_fini(&job->filter);
    tg_repairer_free(job->repairer);
    tg_builtin_free(job->handler);
    free(job->address);
    free(job->origin);
}

typedef struct visitor {
    tg_visit_fn visit;
    void *context;
} visitor;

static bool visit_selected(const tg_message *message, int64_t sequence_number, bool selected,
                           void *context)
{
    (void)sequence_number;
    const visitor *self = context;
    return !selected || self->visit(message, self->context);
}

bool tg_client_peek_sized(tg_client *client, const tg_selection *selection, size_t selection_size,
                          tg_visit_fn visit, void *context, tg_error *error)
{
    tg_selection wanted;
    if (!TG_ABI_READ(tg_selection, &wanted, selection, selection_size, error))
        return false;
    tg_filter filter = {&wanted, .broker = tg_client_broker(client)};
    if (!filter.broker->peeks)
        return tg_fail(error, TG_ERROR_INVALID,
                       "cannot peek: only Service Bus can show a message without delivering it");
    const char *source = tg_client_source(client, error);
    const bool ok = source && tg_client_browse(client, source, wanted.from_sequence, &filter,
                                               visit_selected, &(visitor){visit, context}, error);
    tg_filter_fini(&filter);
    return ok;
}

bool tg_sweep_confirm(const tg_sweep_job *job, tg_error *error)
{
    const tg_sweep *sweep = job->sweep;
    if (sweep->confirm && !sweep->confirm(job->address, job->tally, sweep->context))
        return tg_fail(error, TG_ERROR_NOT_ALLOWED, "not confirmed, so nothing was changed");
    return tg_client_may_go_on(job->client, error) && tg_client_connect(job->client, error);
}

void tg_sweep_report(tg_sweep_job *job)
{
    const uint64_t now_ns = job->client->sched->now_ns;
    if (!job->sweep->progress || now_ns - job->reported_ns < TG_SWEEP_TICK_NS)
        return;
    job->reported_ns = now_ns;
    job->sweep->progress(job->tally, job->sweep->context);
}

bool tg_sweep_count_selected(const tg_sweep_job *job, const tg_message *message)
{
    job->tally->selected++;
    job->tally->unreached++;
    if (job->sweep->selected)
        job->sweep->selected(message, job->sweep->context);
    return !job->visit || job->visit(message, job->sweep->context);
}

void tg_sweep_count_failure(const tg_sweep_job *job, int64_t sequence_number, const char *why)
{
    job->tally->failed++;
    if (job->sweep->failed)
        job->sweep->failed(sequence_number, why, job->sweep->context);
}

static bool check_selection(const tg_sweep_job *job, tg_error *error)
{
    const tg_selection *wanted = &job->sweep->selection;
    return job->filter.broker->peeks ||
           !(wanted->older_than_ns || wanted->newer_than_ns || wanted->from_sequence ||
             wanted->to_sequence) ||
           tg_fail(error, TG_ERROR_INVALID,
                   "cannot select by age or sequence number: only Service Bus stamps those");
}

/* Tells a queue from a topic by attaching a receiver, which a topic refuses. */
static bool check_is_queue(const tg_sweep_job *job, tg_error *error)
{
    tg_error refusal;
    if (tg_client_probe(job->client, job->to, true, &refusal) || tg_client_wants_sessions(&refusal))
        return true;
    /* A queue that auto-forwards refuses receivers too. If it is the source, it forwarded these
     * messages the first time as well, so replaying through it is safe. */
    if (job->to == job->origin && refusal.code == TG_ERROR_NOT_ALLOWED &&
        strstr(refusal.text, "auto-forwarding"))
        return true;
    const char *hint = refusal.code == TG_ERROR_RIGHTS ? ", which takes the right to receive" : "";
    return tg_fail(error, refusal.code,
                   "cannot make sure that %s is a queue%s; a topic would pass each message to all "
                   "its subscribers: %s",
                   job->to, hint, refusal.text);
}

static bool check_target(const tg_sweep_job *job, tg_error *error)
{
    tg_client *client = job->client;
    if (tg_dialect_of(client->amqp)->node_by_name(job->to) == TG_NODE_EXCHANGE)
        return tg_fail(error, TG_ERROR_INVALID,
                       "%s may pass each message to several queues: give --to /queues/NAME",
                       job->to);
    if (client->service_bus && !check_is_queue(job, error))
        return false;
    tg_error refusal;
    return tg_client_probe(client, job->to, false, &refusal) ||
           tg_fail(error, refusal.code, "cannot send to %s: %s", job->to, refusal.text);
}

static bool choose_target(tg_sweep_job *job, tg_error *error)
{
    const tg_client *client = job->client;
    const tg_builtin_config *handler = &client->options->handler;
    if (handler->spec && job->to)
        return tg_fail(error, TG_ERROR_INVALID, "--to and --handler contradict each other");
    if (handler->spec && !job->filter.broker->peeks)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--handler needs Service Bus, where a session's order can be seen "
                       "beforehand. Replay to a queue instead");
    if (handler->spec)
        return (job->handler = tg_builtin_new(handler, error)) &&
               tg_builtin_make_room(job->handler, client->options->policy.concurrency, 0, error);
    if (!job->to)
        job->to = job->origin;
    if (client->service_bus && tg_sb_is_subscription(job->to))
        return tg_fail(
            error, TG_ERROR_INVALID,
            "%s can only be reached through its topic, whose other subscribers would get "
            "each message again: give --to QUEUE or --handler HANDLER",
            job->to);
    return !tg_is_same_queue(job->filter.broker, tg_bytes_of(job->to), job->address) ||
           tg_fail(error, TG_ERROR_INVALID, "%s is where the dead letters already are", job->to);
}

static bool prepare_repairs(tg_sweep_job *job, tg_error *error)
{
    /* Without a plan, only taking them one at a time keeps the messages in order. */
    const uint32_t concurrency =
        job->filter.broker->peeks ? job->client->options->policy.concurrency : 1;
    return !job->sweep->repair ||
           (job->repairer =
                tg_repairer_new(job->client, job->sweep->repair,
                                job->origin ? job->origin : job->address, concurrency, error));
}

static bool check_tally(const tg_sweep_job *job, tg_error *error)
{
    const tg_sweep_tally *tally = job->tally;
    if (job->sweep->dry_run || tally->done == tally->selected)
        return true;
    return tg_fail(error, TG_ERROR_BROKER, "%" PRIu64 " of %" PRIu64 " are not done",
                   tally->selected - tally->done, tally->selected);
}

static bool run(tg_sweep_job *job, bool replay, tg_error *error)
{
    if (!locate(job, replay && !job->to, error) || !check_selection(job, error) ||
        (replay && !(choose_target(job, error) && prepare_repairs(job, error))) ||
        !tg_client_connect(job->client, error) || (job->to && !check_target(job, error)))
        return false;
    return (job->filter.broker->peeks ? tg_sweep_planned : tg_sweep_blind)(job, error) &&
           check_tally(job, error) && check_attribution(job, error);
}

static bool sweep_once(tg_sweep_job job, bool replay, tg_error *error)
{
    *job.tally = (tg_sweep_tally){.counted = tg_client_broker(job.client)->peeks};
    const bool ok = run(&job, replay, error);
    job.tally->foreign = job.filter.foreign;
    job.tally->unattributed = job.filter.unattributed;
    end_job(&job);
    return ok;
}

bool tg_client_peek_dead_letters_sized(tg_client *client, const tg_selection *selection,
                                       size_t selection_size, tg_visit_fn visit, void *context,
                                       tg_error *error)
{
    tg_sweep listing = {.dry_run = true, .context = context};
    if (!TG_ABI_READ(tg_selection, &listing.selection, selection, selection_size, error))
        return false;
    tg_sweep_tally tally;
    tg_sweep_job job = {client, &listing, &tally, .visit = visit};
    if (!tg_client_broker(client)->peeks)
        return sweep_once(job, false, error);
    const bool ok =
        locate(&job, false, error) &&
        tg_client_browse(client, job.address, listing.selection.from_sequence, &job.filter,
                         visit_selected, &(visitor){visit, context}, error) &&
        check_attribution(&job, error);
    end_job(&job);
    return ok;
}

/* A tg_sweep begins with a tg_selection, and each of the two may have grown. So the program's other
 * fields begin where its own selection ends. */
static bool read_sweep(tg_sweep *copy, const tg_sweep *sweep, size_t sweep_size,
                       size_t selection_size, tg_error *error)
{
    const size_t rest_size = sweep_size - selection_size;
    tg_abi_copy((char *)copy + sizeof copy->selection, sizeof *copy - sizeof copy->selection,
                (const char *)sweep + selection_size, rest_size);
    return TG_ABI_READ(tg_selection, &copy->selection, sweep, selection_size, error) &&
           TG_ABI_CHECK(tg_sweep, sizeof copy->selection + rest_size, error);
}

/* Runs the job with the program's own sweep and tally, whatever their sizes. */
static bool sweep_sized(tg_sweep_job job, bool replay, size_t sweep_size, size_t selection_size,
                        size_t tally_size, tg_error *error)
{
    const tg_sweep *given = job.sweep;
    tg_sweep_tally *tally = job.tally, counts = {0};
    tg_sweep copy;
    job.sweep = &copy;
    job.tally = &counts;
    const bool ok = read_sweep(&copy, given, sweep_size, selection_size, error) &&
                    sweep_once(job, replay, error);
    tg_abi_copy(tally, tally_size, &counts, sizeof counts);
    return ok;
}

bool tg_client_replay_sized(tg_client *client, const char *to, const tg_sweep *sweep,
                            size_t sweep_size, size_t selection_size, tg_sweep_tally *tally,
                            size_t tally_size, tg_error *error)
{
    return sweep_sized((tg_sweep_job){client, sweep, tally, .to = to}, true, sweep_size,
                       selection_size, tally_size, error);
}

bool tg_client_purge_sized(tg_client *client, const tg_sweep *sweep, size_t sweep_size,
                           size_t selection_size, tg_sweep_tally *tally, size_t tally_size,
                           tg_error *error)
{
    return sweep_sized((tg_sweep_job){client, sweep, tally, .to = NULL}, false, sweep_size,
                       selection_size, tally_size, error);
}
