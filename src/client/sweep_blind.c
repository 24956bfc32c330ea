/* A sweep on a broker that cannot peek: it judges each message as it comes, until no more come.
 *
 * An answered drain does not prove that the queue is empty. ActiveMQ answers one while it still
 * reads from its store, and a router before it has asked the broker behind it. So the sweep first
 * waits out a quiet time with credit given, and ends only if a drain then brings nothing either. */
#include "brokers/copy.h"
#include "client/sweeper.h"

#define QUIET_NS (2 * TG_SECOND)
#define SURE_QUIET_NS (100 * TG_MILLISECOND) /* where the queue itself answers a drain */
enum {
    DEFAULT_PRIORITY = 4
};

typedef struct searcher {
    tg_sweeper sweeper;
    size_t largest_message;
    uint64_t drained_ns; /* when the present drain began; 0 if there is none */
    bool has_news;       /* a message from before this run has come since that drain began */
    /* For each priority: a copy that this run made has come back, so every later message of that
     * priority was also enqueued after the run began, and is not part of it. */
    bool is_through[UINT8_MAX + 1];
} searcher;

static bool is_new(searcher *self, const tg_message *message)
{
    const tg_value priority = tg_message_field(message, TG_FIELD_PRIORITY);
    bool *is_through = &self->is_through[priority.type == TG_TYPE_UINT ? (uint8_t)priority.as.u64
                                                                       : DEFAULT_PRIORITY];
    *is_through |=
        tg_bytes_is(tg_message_property(message, TG_RUN_PROPERTY).bytes, self->sweeper.intake.run);
    return *is_through;
}

static void select_one(tg_sweeper *sweeper, tg_taken *taken, const tg_message *message)
{
    const tg_sweep_job *job = sweeper->job;
    if (!tg_sweep_count_selected(job, message) ||
        sweeper->tally->selected == job->sweep->selection.limit)
        sweeper->receiving = false;
    if (job->sweep->dry_run || tg_list_empty(&sweeper->free))
        tg_taken_pass(taken);
    else
        tg_slots_take(sweeper, NULL, taken, message);
}

static void sort(tg_sweeper *sweeper, tg_taken *taken, const tg_message *message)
{
    searcher *self = TG_CONTAINER_OF(sweeper, searcher, sweeper);
    if (!message) {
        tg_sweeper_stop(sweeper, &(tg_error){TG_ERROR_NOT_ALLOWED,
                                             "the next dead letter is over --max-message-size"});
        tg_taken_pass(taken);
        return;
    }
    self->largest_message = TG_MAX(self->largest_message, message->encoded.len);
    if (is_new(self, message)) {
        tg_taken_pass(taken);
        return;
    }
    self->has_news = true;
    sweeper->heard_ns = sweeper->client->sched->now_ns;
    if (tg_filter_takes(&sweeper->job->filter, message))
        select_one(sweeper, taken, message);
    else
        tg_taken_pass(taken);
}

/* Some brokers count a delivery against a message even if we release it untouched. So credit starts
 * at one and grows with each message done or passed: a run that fails at once has then received
 * only a few. */
static uint64_t credit_for(const searcher *self)
{
    const tg_sweeper *sweeper = &self->sweeper;
    const tg_intake *intake = &sweeper->intake;
    const tg_sweep_tally *tally = sweeper->tally;
    const tg_filter *filter = &sweeper->job->filter;
    const uint64_t passed = TG_MAX(intake->passed_count, filter->foreign);
    const uint64_t fitting = TG_MIN(sweeper->window, tg_sweep_window(self->largest_message));
    const uint64_t window = TG_MIN(fitting, 1 + tally->done + passed);
    const uint64_t credit = window - TG_MIN(window, sweeper->in_hand + intake->requeuing);
    const uint64_t limit = filter->wanted->limit;
    return limit > 0 ? TG_MIN(credit, TG_MAX(limit - tally->selected, passed / 8)) : credit;
}

static void ask(tg_sweeper *sweeper)
{
    searcher *self = TG_CONTAINER_OF(sweeper, searcher, sweeper);
    const tg_client *client = sweeper->client;
    tg_amqp_link *link = sweeper->intake.link.amqp;
    const uint64_t now_ns = client->sched->now_ns;
    if (sweeper->intake.passed_count > TG_INTAKE_PASSED_MAX)
        tg_sweeper_stop(sweeper, &(tg_error){TG_ERROR_NOT_ALLOWED,
                                             "one run gets past a million messages at most"});
    if (self->drained_ns && tg_amqp_link_draining(link)) {
        if (now_ns - TG_MAX(self->drained_ns, sweeper->heard_ns) >=
            client->options->broker.timeout_ns)
            tg_sweeper_stop(sweeper,
                            &(tg_error){TG_ERROR_TIMEOUT, "the broker does not answer a drain"});
        return;
    }
    if (self->drained_ns && !self->has_news)
        sweeper->receiving = false;
    self->drained_ns = 0;
    tg_sweeper_ask_for(sweeper, credit_for(self));
    /* Silence proves nothing while we are working on messages: a broker may send no more until some
     * are settled. */
    if (sweeper->in_hand > 0 || sweeper->intake.requeuing > 0)
        sweeper->heard_ns = now_ns;
    if (sweeper->receiving &&
        now_ns - sweeper->heard_ns >=
            (tg_dialect_of(client->amqp)->drains_in_full ? SURE_QUIET_NS : QUIET_NS)) {
        tg_amqp_link_drain(link);
        self->drained_ns = now_ns;
        self->has_news = false;
    }
}

bool tg_sweep_blind(tg_sweep_job *job, tg_error *error)
{
    searcher self = {.sweeper = {.job = job, .sort = sort, .ask = ask}};
    return (job->sweep->dry_run || tg_sweep_confirm(job, error)) &&
           tg_sweeper_run(&self.sweeper, error);
}
