#include "delivery/register.h"

#include "base/hash.h"
#include "base/units.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define AWAY_GRACE_NS (5 * TG_MINUTE)
#define AGE_ERROR_NS (2 * TG_MILLISECOND) /* ages come from Unix times in milliseconds */
#define REPORT_FIRST_NS (5 * TG_SECOND)
#define REPORT_MAX_NS (5 * TG_MINUTE)
enum {
    CAUSES_MAX = 16, /* further ones are counted with the last */
    CAUSE_TEXT_MAX = 64,
};

/* One allocation, with the texts after it. */
typedef struct entry {
    tg_held_message message;
    tg_history history;
    uint64_t since_ns, away_until_ns;
    bool blocks_session, is_listed, has_order;
    tg_list running_node;
    UT_hash_handle hh;
    char texts[];
} entry;

typedef struct order {
    tg_selector selector;
    char *text;
    uint64_t given_ns;
} order;

/* When something is next summed up. Idle while `period_ns` is 0. */
typedef struct schedule {
    uint64_t since_ns, period_ns;
} schedule;

struct tg_register {
    _Atomic uint64_t last_order_ns; /* 0 before the first */
    pthread_mutex_t lock;
    entry *entries;
    size_t failed; /* of those */
    tg_list running;
    uint64_t receiving_since_ns, purged_ns;
    order orders[TG_ORDERS_MAX];
    size_t order_count; /* ever */
    struct cause_tally {
        char text[CAUSE_TEXT_MAX];
        uint64_t count;
        schedule schedule;
    } causes[CAUSES_MAX];
    schedule kept_schedule;
    bool has_reported_kept;
};

tg_register *tg_register_new(void)
{
    tg_register *self = TG_NEW(tg_register);
    pthread_mutex_init(&self->lock, NULL);
    tg_list_init(&self->running);
    return self;
}

void tg_register_free(tg_register *self)
{
    TG_HASH_FREE_ALL(self->entries);
    for (tg_list *node; (node = tg_list_pop(&self->running));)
        free(TG_CONTAINER_OF(node, entry, running_node));
    for (size_t i = 0; i < TG_ORDERS_MAX; i++)
        free(self->orders[i].text);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static entry *new_entry(const tg_held_message *message, uint64_t now_ns)
{
    const char *const from[] = {message->id, message->session, message->source, message->kind,
                                message->cause};
    size_t size = sizeof(entry);
    for (size_t i = 0; i < TG_COUNT_OF(from); i++)
        size += strlen(from[i]) + 1;
    entry *made = tg_calloc(1, size);
    made->message = *message;
    made->since_ns = now_ns - message->age_ns;
    const char **const to[] = {&made->message.id, &made->message.session, &made->message.source,
                               &made->message.kind, &made->message.cause};
    char *end = made->texts;
    for (size_t i = 0; i < TG_COUNT_OF(from); i++) {
        *to[i] = end;
        end = stpcpy(end, from[i]) + 1;
    }
    return made;
}

/* `since_ns` wraps below 0 for a message that is older than the monotonic clock. */
static uint64_t age_of(const entry *of, uint64_t now_ns)
{
    const int64_t signed_ns = (int64_t)(now_ns - of->since_ns);
    return (uint64_t)TG_MAX(signed_ns, 0);
}

static entry *find(const tg_register *self, uint64_t key)
{
    entry *found = NULL;
    HASH_FIND(hh, self->entries, &key, sizeof key, found);
    return found;
}

static void forget(tg_register *self, entry *gone)
{
    if (!gone)
        return;
    self->failed -= gone->history.failures > 0;
    HASH_DEL(self->entries, gone);
    free(gone);
}

/* Takes the lock, and forgets the copies that have not come back. */
static void lock_at(tg_register *self, uint64_t now_ns)
{
    pthread_mutex_lock(&self->lock);
    if (now_ns < self->purged_ns + TG_MINUTE / 2)
        return;
    self->purged_ns = now_ns;
    for (entry *each = self->entries, *next; each; each = next) {
        next = each->hh.next;
        const uint64_t due_ns = TG_MAX(each->away_until_ns, self->receiving_since_ns);
        if (each->away_until_ns != 0 && due_ns < now_ns && now_ns - due_ns > AWAY_GRACE_NS)
            forget(self, each);
    }
}

void tg_register_enter(tg_register *self, const tg_held_message *message, const tg_history *history,
                       bool blocks_session, uint64_t now_ns)
{
    entry *made = new_entry(message, now_ns);
    made->history = *history;
    made->blocks_session = blocks_session;
    lock_at(self, now_ns);
    if (message->place == TG_PLACE_RUNNING) {
        tg_list_append(&self->running, &made->running_node);
    } else {
        entry *former = find(self, history->key);
        made->has_order = former && former->has_order;
        forget(self, former);
        if (HASH_COUNT(self->entries) < TG_REGISTER_MAX) {
            HASH_ADD(hh, self->entries, history.key, sizeof history->key, made);
            self->failed += history->failures > 0;
        } else {
            free(made);
        }
    }
    if (message->kept != TG_KEPT_NOT && self->kept_schedule.period_ns == 0)
        self->kept_schedule = (schedule){now_ns, REPORT_FIRST_NS};
    pthread_mutex_unlock(&self->lock);
}

bool tg_register_remove(tg_register *self, uint64_t key)
{
    pthread_mutex_lock(&self->lock);
    const bool had_failed = self->failed > 0;
    forget(self, find(self, key));
    const bool is_all_clear = had_failed && self->failed == 0 && self->entries;
    pthread_mutex_unlock(&self->lock);
    return is_all_clear;
}

void tg_register_note_away(tg_register *self, uint64_t key, uint64_t due_ns)
{
    pthread_mutex_lock(&self->lock);
    entry *found = find(self, key);
    if (found) {
        found->message.place = TG_PLACE_BROKER;
        found->away_until_ns = due_ns;
    }
    pthread_mutex_unlock(&self->lock);
}

void tg_register_note_receiving_since(tg_register *self, uint64_t since_ns)
{
    pthread_mutex_lock(&self->lock);
    self->receiving_since_ns = since_ns;
    pthread_mutex_unlock(&self->lock);
}

bool tg_register_recall(tg_register *self, tg_history *history)
{
    pthread_mutex_lock(&self->lock);
    entry *found = find(self, history->key);
    const tg_history *own = found ? &found->history : NULL;
    const bool knows =
        own && own->failures == history->failures && own->last_failed_ms == history->last_failed_ms;
    if (knows) {
        history->kept = own->kept;
        history->failed_ns = own->failed_ns;
        history->counted_as = own->counted_as;
    } else if (own && own->failures > 0 && own->first_failed_ms == history->first_failed_ms) {
        history->earlier_failed_ns = own->failed_ns;
    }
    if (found) {
        found->message.place = TG_PLACE_MEMORY;
        found->away_until_ns = 0;
    }
    pthread_mutex_unlock(&self->lock);
    return knows;
}

static void summarize(const tg_register *self, tg_status *status, uint64_t now_ns)
{
    const entry *oldest = NULL;
    for (const entry *each = self->entries; each; each = each->hh.next) {
        if (each->message.kept == TG_KEPT_NOT)
            continue;
        status->kept++;
        status->kept_by_reason[each->message.kept]++;
        status->stuck_sessions += each->blocks_session;
        if (!oldest || age_of(each, now_ns) > age_of(oldest, now_ns))
            oldest = each;
    }
    if (!oldest)
        return;
    const tg_held_message *message = &oldest->message;
    status->oldest_kept_ns = age_of(oldest, now_ns);
    status->oldest_kept.unix_ms = oldest->history.first_failed_ms;
    char *text =
        tg_format("message %s%s%s of %s, because %s%s%s", *message->id ? message->id : "(no id)",
                  oldest->blocks_session ? " in session " : "",
                  oldest->blocks_session ? message->session : "", message->kind,
                  tg_kept_explanation(message->kept), *message->cause ? ". " : "", message->cause);
    tg_text_abridge(status->oldest_kept.text, sizeof status->oldest_kept.text, text);
    free(text);
}

void tg_register_summarize(tg_register *self, tg_status *status, uint64_t now_ns)
{
    lock_at(self, now_ns);
    summarize(self, status, now_ns);
    pthread_mutex_unlock(&self->lock);
}

static int oldest_first(const void *a, const void *b)
{
    const uint64_t a_ns = (*(entry *const *)a)->message.age_ns;
    const uint64_t b_ns = (*(entry *const *)b)->message.age_ns;
    return (a_ns < b_ns) - (a_ns > b_ns);
}

/* The visitor may be slow, so it is shown copies, without the lock. */
void tg_register_list(tg_register *self, tg_held_fn visit, void *context, uint64_t now_ns)
{
    lock_at(self, now_ns);
    size_t count = 0, most = HASH_COUNT(self->entries);
    TG_LIST_EACH (node, &self->running)
        most++;
    entry **all = tg_calloc(most + 1, sizeof(entry *));
    for (tg_list *node; (node = tg_list_pop(&self->running)); count++) {
        all[count] = TG_CONTAINER_OF(node, entry, running_node);
        entry *same = find(self, all[count]->history.key);
        if (same)
            same->is_listed = true;
    }
    for (entry *each = self->entries; each; each = each->hh.next) {
        each->message.age_ns = age_of(each, now_ns);
        if (!each->is_listed)
            all[count++] = new_entry(&each->message, now_ns);
        each->is_listed = false;
    }
    pthread_mutex_unlock(&self->lock);

    qsort(all, count, sizeof(entry *), oldest_first);
    for (size_t i = 0; i < count; i++) {
        visit(&all[i]->message, context);
        free(all[i]);
    }
    free(all);
}

static bool selects(const order *given, const tg_held_message *message)
{
    const char *text = given->selector == TG_SELECT_ID        ? message->id
                       : given->selector == TG_SELECT_SESSION ? message->session
                                                              : message->kind;
    return given->selector == TG_SELECT_ALL || (*text && strcmp(text, given->text) == 0);
}

uint64_t tg_register_give_up(tg_register *self, tg_selector selector, const char *text,
                             uint64_t now_ns)
{
    lock_at(self, now_ns);
    order *given = &self->orders[self->order_count++ % TG_ORDERS_MAX];
    free(given->text);
    *given = (order){selector, tg_strdup(selector == TG_SELECT_ALL ? "" : text), now_ns};
    self->last_order_ns = now_ns;
    uint64_t count = 0;
    for (entry *each = self->entries; each; each = each->hh.next) {
        const bool is_selected = selects(given, &each->message);
        each->has_order |= is_selected;
        count += is_selected;
    }
    pthread_mutex_unlock(&self->lock);
    return count;
}

bool tg_register_may_have_order(const tg_register *self, uint64_t age_ns, uint64_t now_ns)
{
    const uint64_t order_ns = self->last_order_ns;
    return order_ns != 0 && order_ns + age_ns + AGE_ERROR_NS >= now_ns;
}

/* An order marks the entries that it selects. Any other message, such as the copy of an earlier
 * process, has to be clearly older than the order: the next of a session fails within a moment. */
bool tg_register_has_order(tg_register *self, const tg_held_message *message, uint64_t key,
                           uint64_t now_ns)
{
    pthread_mutex_lock(&self->lock);
    const entry *own = find(self, key);
    bool has = own && own->has_order;
    for (size_t i = 0; i < TG_MIN(self->order_count, TG_ORDERS_MAX) && !has; i++) {
        const order *given = &self->orders[i];
        has = given->given_ns + message->age_ns > now_ns + AGE_ERROR_NS && selects(given, message);
    }
    pthread_mutex_unlock(&self->lock);
    return has;
}

bool tg_register_count_failure(tg_register *self, const char *cause, uint64_t now_ns)
{
    const tg_bytes text = tg_bytes_cut(tg_bytes_of(cause), CAUSE_TEXT_MAX - 1);
    pthread_mutex_lock(&self->lock);
    struct cause_tally *tally = &self->causes[CAUSES_MAX - 1];
    for (struct cause_tally *each = self->causes; each < &self->causes[CAUSES_MAX - 1]; each++) {
        if (each->schedule.period_ns != 0 && tg_bytes_is(text, each->text)) {
            tally = each;
            break;
        }
        tally = each->schedule.period_ns == 0 ? each : tally;
    }
    const bool is_first = tally->schedule.period_ns == 0;
    if (is_first) {
        const bool is_last = tally == &self->causes[CAUSES_MAX - 1];
        (void)snprintf(tally->text, sizeof tally->text, "%.*s",
                       TG_BYTES_ARGS(is_last ? TG_LITERAL("other causes") : text));
        tally->schedule = (schedule){now_ns, REPORT_FIRST_NS};
    }
    tally->count += !is_first;
    pthread_mutex_unlock(&self->lock);
    return is_first;
}

static bool is_due(const schedule *when, uint64_t now_ns)
{
    return when->period_ns != 0 && now_ns >= when->since_ns + when->period_ns;
}

static void reschedule(schedule *when, bool goes_on, uint64_t now_ns)
{
    *when = (schedule){now_ns, goes_on ? TG_MIN(2 * when->period_ns, REPORT_MAX_NS) : 0};
}

static void report_kept(tg_register *self, tg_log *log, uint64_t now_ns)
{
    tg_status status = {0};
    summarize(self, &status, now_ns);
    if (status.kept > 0)
        tg_log_write(log, TG_LOG_WARNING, "messages_kept",
                     "Keeping %" PRIu64 " message%s; the oldest, for %s, is %s", status.kept,
                     status.kept == 1 ? "" : "s",
                     tg_duration_text(status.oldest_kept_ns / TG_SECOND * TG_SECOND).text,
                     status.oldest_kept.text);
    else if (self->has_reported_kept)
        tg_log_write(log, TG_LOG_INFO, "nothing_kept", "No message is being kept any more");
    self->has_reported_kept = status.kept > 0;
    reschedule(&self->kept_schedule, status.kept > 0, now_ns);
}

void tg_register_report(tg_register *self, tg_log *log, uint64_t now_ns)
{
    lock_at(self, now_ns);
    for (struct cause_tally *each = self->causes; each < &self->causes[CAUSES_MAX]; each++) {
        if (!is_due(&each->schedule, now_ns))
            continue;
        if (each->count > 0)
            tg_log_write(log, TG_LOG_WARNING, "calls_failed",
                         "%" PRIu64 " more call%s failed with %s in the last %s", each->count,
                         each->count == 1 ? "" : "s", each->text,
                         tg_wait_text(now_ns - TG_MIN(each->schedule.since_ns, now_ns)).text);
        reschedule(&each->schedule, each->count > 0, now_ns);
        each->count = 0;
    }
    if (is_due(&self->kept_schedule, now_ns) || (self->has_reported_kept && !self->entries))
        report_kept(self, log, now_ns);
    pthread_mutex_unlock(&self->lock);
}
