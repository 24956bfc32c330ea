#include "client/plan.h"

#include "client/intake.h"
#include "servicebus/wire.h"

#include <stdlib.h>

/* Sessions are told apart by a hash: two that collide merely wait for each other. */
typedef struct member {
    uint64_t session;
    int64_t sequence_number;
} member;

typedef struct planner {
    tg_plan *plan;
    tg_sweep_job *job;
    uint64_t seen;
    bool out_of_reach;
    tg_buf entries, members;
} planner;

static bool note(const tg_message *message, int64_t sequence_number, bool selected, void *context)
{
    planner *self = context;
    tg_sweep_job *job = self->job;
    self->seen++;
    self->plan->is_partitioned |= tg_sb_partition(sequence_number) != 0;
    tg_sweep_report(job);
    if (!selected)
        return true;
    self->out_of_reach =
        self->seen > TG_PLAN_REACH || self->seen - 1 - job->tally->selected > TG_INTAKE_PASSED_MAX;
    if (self->out_of_reach || !tg_sweep_count_selected(job, message))
        return false;
    self->plan->span = self->seen;
    self->plan->largest_message = TG_MAX(self->plan->largest_message, message->encoded.len);
    const tg_plan_entry entry = {.sequence_number = sequence_number};
    tg_buf_append(&self->entries, (tg_bytes){(const char *)&entry, sizeof entry});

    const tg_bytes session = tg_message_field(message, TG_FIELD_GROUP_ID).bytes;
    if (session.data && (job->to || job->handler)) {
        const member joined = {tg_bytes_hash(session, 0), sequence_number};
        tg_buf_append(&self->members, (tg_bytes){(const char *)&joined, sizeof joined});
    }
    return true;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_entries(const void *left, const void *right)
{
    const tg_plan_entry *a = left, *b = right;
    return ORDER(a->sequence_number, b->sequence_number);
}

static int compare_members(const void *left, const void *right)
{
    const member *a = left, *b = right;
    return a->session != b->session ? ORDER(a->session, b->session)
                                    : ORDER(a->sequence_number, b->sequence_number);
}

static void chain_sessions(const tg_plan *plan, member *members, size_t count)
{
    if (count > 0)
        qsort(members, count, sizeof *members, compare_members);
    for (size_t i = 1; i < count; i++) {
        tg_plan_entry *before = tg_plan_find(plan, members[i - 1].sequence_number);
        tg_plan_entry *after = tg_plan_find(plan, members[i].sequence_number);
        if (members[i].session == members[i - 1].session && before != after) {
            before->next = (uint32_t)(after - plan->entries);
            after->turn = TG_TURN_UNSEEN;
        }
    }
}

bool tg_plan_make(tg_plan *plan, tg_sweep_job *job, tg_error *error)
{
    planner self = {.plan = plan, .job = job};
    plan->made_ms = tg_unix_ms();
    const bool ok =
        tg_client_browse(job->client, job->address, 0, &job->filter, note, &self, error);
    if (plan->is_partitioned)
        plan->span = self.seen;
    plan->entries = (tg_plan_entry *)(void *)self.entries.data;
    plan->count = self.entries.len / sizeof *plan->entries;
    if (plan->count > 0)
        qsort(plan->entries, plan->count, sizeof *plan->entries, compare_entries);
    chain_sessions(plan, (member *)(void *)self.members.data, self.members.len / sizeof(member));
    tg_buf_fini(&self.members);
    return ok &&
           (!self.out_of_reach ||
            tg_fail(error, TG_ERROR_NOT_ALLOWED,
                    "one run reaches the first %d dead letters, and gets past %d that are not "
                    "selected: stay within them by --limit",
                    TG_PLAN_REACH, TG_INTAKE_PASSED_MAX));
}

typedef struct reviewer {
    const tg_plan *plan;
    tg_sweep_tally *tally;
    uint64_t limit;
} reviewer;

/* A message enqueued after the plan was made was not missed: it is a replay that has failed again,
 * or has nothing to do with the run. */
static bool note_missed(const tg_message *message, int64_t sequence_number, bool selected,
                        void *context)
{
    const reviewer *self = context;
    if (selected && !tg_plan_find(self->plan, sequence_number) &&
        tg_sb_stamps_of(message).enqueued_ms < self->plan->made_ms) {
        self->tally->selected++;
        self->tally->unreached++;
    }
    return self->tally->selected != self->limit;
}

bool tg_plan_count_missed(const tg_plan *plan, tg_sweep_job *job, tg_error *error)
{
    reviewer self = {plan, job->tally, job->sweep->selection.limit};
    if (!plan->is_partitioned || self.tally->selected == self.limit)
        return true;
    tg_filter filter = {job->filter.wanted, job->filter.broker, .source = job->filter.source};
    const bool ok =
        tg_client_browse(job->client, job->address, 0, &filter, note_missed, &self, error);
    tg_filter_fini(&filter);
    return ok;
}

void tg_plan_fini(tg_plan *plan)
{
    free(plan->entries);
}

tg_plan_entry *tg_plan_find(const tg_plan *plan, int64_t sequence_number)
{
    const tg_plan_entry key = {.sequence_number = sequence_number};
    return bsearch(&key, plan->entries, plan->count, sizeof key, compare_entries);
}
