#include "base/hash.h"
#include "base/units.h"
#include "inbox/request.h"

#include <stdlib.h>

#define RETRY_FIRST_NS (100 * TG_MILLISECOND)
#define RETRY_CAP_NS (2 * TG_SECOND)
#define PURGE_PERIOD_NS (60 * TG_MINUTE)
enum {
    BATCH_KEYS_MAX = 8192,
    PURGE_STEP_KEYS = 1000,
};

/* A key that one delivery is working on. */
typedef struct tg_inbox_claim {
    UT_hash_handle hh;
    bool held;
    tg_list waiters;
    size_t len;
    char key[];
} tg_inbox_claim;

struct tg_inbox_desk {
    tg_inbox_desk_config config;
    tg_inbox *seats;
    tg_inbox_claim *claims;
    tg_list checks, records; /* Waiting for the store. These checks already hold their claims. */
    tg_task work;
    tg_timer retry, purge;
    uint32_t failures; /* in a row */
    uint64_t down_since_ns;
    tg_inbox_key keys[BATCH_KEYS_MAX];
    bool found[BATCH_KEYS_MAX];
};

static void answer(tg_inbox_request *request, bool duplicate)
{
    request->duplicate = duplicate;
    tg_list_append(&request->inbox->answered, &request->node);
}

static void send_answers(tg_inbox_desk *desk)
{
    for (unsigned core = 0; core < desk->config.team->cores; core++) {
        tg_inbox *inbox = &desk->seats[core];
        if (!tg_list_empty(&inbox->answered))
            tg_inbox_batch_post(&inbox->answered, inbox->mailbox, tg_inbox_open_answers);
    }
}

static tg_inbox_claim *find_claim(const tg_inbox_desk *desk, tg_bytes key)
{
    tg_inbox_claim *claim;
    HASH_FIND(hh, desk->claims, key.data, key.len, claim);
    return claim;
}

static tg_inbox_claim *add_claim(tg_inbox_desk *desk, tg_bytes key)
{
    tg_inbox_claim *claim = tg_calloc(1, sizeof *claim + key.len);
    tg_list_init(&claim->waiters);
    claim->len = key.len;
    memcpy(claim->key, key.data, key.len);
    HASH_ADD(hh, desk->claims, key, key.len, claim);
    return claim;
}

/* Claims all of the check's keys or none, so that two checks cannot deadlock over two keys. */
static void claim_or_wait(tg_inbox_desk *desk, tg_inbox_request *check)
{
    for (size_t i = 0; i < check->key_count; i++) {
        tg_inbox_claim *claim = check->claims[i] = find_claim(desk, tg_inbox_request_key(check, i));
        if (claim && claim->held) {
            tg_list_append(&claim->waiters, &check->node);
            return;
        }
    }
    for (size_t i = 0; i < check->key_count; i++) {
        if (!check->claims[i])
            check->claims[i] = add_claim(desk, tg_inbox_request_key(check, i));
        check->claims[i]->held = true;
    }
    check->claim_count = check->key_count;
    tg_list_append(&desk->checks, &check->node);
}

/* If the key is `stored`, every check that waits for it is answered as a duplicate. Otherwise the
 * claim passes to the next check in line. */
static void end_claim(tg_inbox_desk *desk, tg_inbox_claim *claim, bool stored)
{
    claim->held = false;
    for (tg_inbox_request *next; !claim->held && (next = tg_inbox_batch_pop(&claim->waiters));) {
        if (stored)
            answer(next, true);
        else
            claim_or_wait(desk, next);
    }
    if (!claim->held) {
        HASH_DEL(desk->claims, claim);
        free(claim);
    }
}

static bool has_recorded(const tg_inbox_request *request, const tg_inbox_claim *claim)
{
    for (size_t i = 0; request->errand == TG_INBOX_RECORD && i < request->key_count; i++) {
        if (tg_bytes_equal(tg_inbox_request_key(request, i), (tg_bytes){claim->key, claim->len}))
            return true;
    }
    return false;
}

/* Answers the request and ends its claims. For a check that found a duplicate, `found` says which
 * of its keys the store has; otherwise it is NULL. */
static void finish(tg_inbox_desk *desk, tg_inbox_request *request, const bool *found)
{
    answer(request, found != NULL);
    for (size_t i = 0; i < request->claim_count; i++) {
        tg_inbox_claim *claim = request->claims[i];
        end_claim(desk, claim, found ? found[i] : has_recorded(request, claim));
    }
    request->claim_count = 0;
}

void tg_inbox_open_requests(tg_mail *mail)
{
    tg_list requests;
    tg_inbox_desk *desk = tg_inbox_batch_take(mail, &requests)->desk;
    for (tg_inbox_request *request; (request = tg_inbox_batch_pop(&requests));) {
        if (request->errand == TG_INBOX_CHECK)
            claim_or_wait(desk, request);
        else if (request->errand == TG_INBOX_RECORD)
            tg_list_append(&desk->records, &request->node);
        else
            finish(desk, request, NULL);
    }
    tg_task_defer(desk->config.sched, &desk->work);
}

/* Fills `keys` from the oldest requests, and returns how many. */
static size_t gather(tg_inbox_desk *desk, const tg_list *requests)
{
    size_t count = 0;
    TG_LIST_EACH (node, requests) {
        const tg_inbox_request *request = TG_CONTAINER_OF(node, tg_inbox_request, node);
        if (count + request->key_count > BATCH_KEYS_MAX)
            break;
        const size_t split = request->endpoint_len;
        for (size_t i = 0; i < request->key_count; i++) {
            const tg_bytes key = tg_inbox_request_key(request, i);
            desk->keys[count++] = (tg_inbox_key){
                .endpoint = {key.data, split},
                .type = (tg_inbox_id_type)key.data[split + 1],
                .id = {key.data + split + 2, key.len - split - 2},
            };
        }
    }
    return count;
}

static bool run_checks(tg_inbox_desk *desk, tg_error *error)
{
    tg_inbox_store *store = desk->config.store;
    const size_t count = gather(desk, &desk->checks);
    memset(desk->found, 0, count);
    if (count > 0 && !store->find(store, desk->keys, count, desk->found, error))
        return false;
    for (size_t done = 0; done < count;) {
        tg_inbox_request *check = tg_inbox_batch_pop(&desk->checks);
        const bool *found = &desk->found[done];
        done += check->key_count;
        if (memchr(found, true, check->key_count))
            finish(desk, check, found);
        else
            answer(check, false);
    }
    send_answers(desk);
    return true;
}

static bool run_records(tg_inbox_desk *desk, tg_error *error)
{
    tg_inbox_store *store = desk->config.store;
    const size_t count = gather(desk, &desk->records);
    const uint64_t retention_ms = desk->config.retention_ns / TG_MILLISECOND;
    if (count > 0 && !store->record(store, desk->keys, count, retention_ms, error))
        return false;
    for (size_t done = 0; done < count;) {
        tg_inbox_request *record = tg_inbox_batch_pop(&desk->records);
        done += record->key_count;
        finish(desk, record, NULL);
    }
    send_answers(desk);
    return true;
}

static void set_down(tg_inbox_desk *desk, bool down)
{
    atomic_store(&desk->config.team->inbox_down, down);
    tg_team_announce(desk->config.team);
}

void tg_inbox_desk_note_fault(tg_inbox_desk *desk, const tg_error *error)
{
    tg_sched *sched = desk->config.sched;
    tg_counter_add(&desk->config.team->inbox_failures, 1);
    if (desk->failures++ == 0) {
        desk->down_since_ns = sched->now_ns;
        set_down(desk, true);
    }
    /* Logged at the first failure, and then about once a minute. */
    if (desk->failures % 32 == 1)
        tg_log_write(desk->config.log, TG_LOG_ERROR, "inbox_down",
                     "Receiving is paused until the inbox works again: %s", error->text);
    tg_timer_after(sched, &desk->retry,
                   tg_backoff_ns(&sched->random, RETRY_FIRST_NS, RETRY_CAP_NS, desk->failures));
}

static void note_recovery(tg_inbox_desk *desk)
{
    const uint64_t down_ms = (desk->config.sched->now_ns - desk->down_since_ns) / TG_MILLISECOND;
    desk->failures = 0;
    set_down(desk, false);
    tg_log_write(desk->config.log, TG_LOG_INFO, "inbox_up",
                 "Receiving resumes: the inbox works again after %s",
                 tg_duration_text(down_ms * TG_MILLISECOND).text);
}

/* The checks go first, so that their handlers run while the records reach the disk. */
static void work(tg_task *task)
{
    tg_inbox_desk *desk = TG_CONTAINER_OF(task, tg_inbox_desk, work);
    if (tg_timer_is_set(&desk->retry)) {
        send_answers(desk);
        return;
    }
    tg_error error;
    tg_inbox_store *store = desk->config.store;
    const bool works =
        store->open(store, &error) && run_checks(desk, &error) && run_records(desk, &error);
    tg_sched_refresh(desk->config.sched);
    if (!works) {
        send_answers(desk);
        tg_inbox_desk_note_fault(desk, &error);
        return;
    }
    if (desk->failures > 0)
        note_recovery(desk);
    if (!tg_list_empty(&desk->checks) || !tg_list_empty(&desk->records))
        tg_task_defer(desk->config.sched, task);
}

static void retry(tg_timer *timer)
{
    tg_inbox_desk *desk = TG_CONTAINER_OF(timer, tg_inbox_desk, retry);
    tg_task_defer(desk->config.sched, &desk->work);
}

/* Deletes one batch of expired ids. If more remain, it rests for as long as the batch took, which
 * leaves half of the store's time to requests and to other processes. */
static void purge(tg_timer *timer)
{
    tg_inbox_desk *desk = TG_CONTAINER_OF(timer, tg_inbox_desk, purge);
    tg_sched *sched = desk->config.sched;
    tg_inbox_store *store = desk->config.store;
    const uint64_t began_ns = tg_sched_refresh(sched);
    uint64_t rest_ns = TG_MIN(PURGE_PERIOD_NS, desk->config.retention_ns);
    size_t removed = 0;
    tg_error error;
    const bool works =
        store->open(store, &error) && store->purge(store, PURGE_STEP_KEYS, &removed, &error);
    const uint64_t spent_ns = tg_sched_refresh(sched) - began_ns;
    if (!works) {
        tg_counter_add(&desk->config.team->inbox_failures, 1);
        tg_log_write(desk->config.log, TG_LOG_WARNING, "inbox_purge_failed",
                     "Expired ids stay in the inbox for now: %s", error.text);
        rest_ns = TG_MIN(rest_ns, TG_MINUTE);
    } else if (removed == PURGE_STEP_KEYS) {
        rest_ns = TG_MAX(spent_ns, TG_MILLISECOND);
    }
    tg_timer_after(sched, timer, rest_ns);
}

tg_inbox_desk *tg_inbox_desk_new(const tg_inbox_desk_config *config)
{
    tg_inbox_desk *desk = TG_NEW(tg_inbox_desk);
    desk->config = *config;
    desk->seats = tg_calloc_aligned(config->team->cores, sizeof(tg_inbox));
    for (unsigned core = 0; core < config->team->cores; core++) {
        desk->seats[core].desk = desk;
        desk->seats[core].config = &desk->config;
        tg_list_init(&desk->seats[core].answered);
    }
    tg_list_init(&desk->checks);
    tg_list_init(&desk->records);
    desk->work.run = work;
    desk->retry.fire = retry;
    desk->purge.fire = purge;
    tg_timer_after(config->sched, &desk->purge, 0);
    return desk;
}

tg_inbox *tg_inbox_desk_seat(tg_inbox_desk *desk, unsigned core)
{
    return &desk->seats[core];
}

void tg_inbox_desk_free(tg_inbox_desk *desk)
{
    if (!desk)
        return;
    tg_task_cancel(&desk->work);
    tg_timer_cancel(desk->config.sched, &desk->retry);
    tg_timer_cancel(desk->config.sched, &desk->purge);
    TG_HASH_FREE_ALL(desk->claims);
    for (unsigned core = 0; core < desk->config.team->cores; core++) {
        for (tg_inbox_request *request; (request = desk->seats[core].made_last);) {
            desk->seats[core].made_last = request->made_before;
            tg_buf_fini(&request->keys);
            free(request);
        }
    }
    free(desk->seats);
    free(desk);
}
