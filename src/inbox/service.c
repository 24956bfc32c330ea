#include "inbox/service.h"

#include "inbox/store.h"

#include <ctype.h>
#include <semaphore.h>
#include <stdlib.h>

#define LAST_RECORDS_NS TG_SECOND

/* So that a key with the longest id still fits an entry of a PostgreSQL index. */
enum {
    SCOPE_LENGTH_MAX = 200,
    SOURCE_LENGTH_MAX = 400,
};

struct tg_inbox_service {
    tg_mailbox mailbox;
    tg_store *store;
    char *scope;
    tg_inbox_desk *desk;
    tg_sched sched;
    tg_log log;
    pthread_t thread;
    bool has_thread;
    sem_t mail, tried;
    bool refused;
    tg_error failure;
};

static void wake(tg_mailbox *mailbox)
{
    sem_post(&TG_CONTAINER_OF(mailbox, tg_inbox_service, mailbox)->mail);
}

static void await_work(tg_inbox_service *service)
{
    const uint64_t due_ns = tg_sched_deadline_ns(&service->sched);
    const struct timespec due = {(time_t)(due_ns / TG_SECOND), (long)(due_ns % TG_SECOND)};
    (void)sem_clockwait(&service->mail, CLOCK_MONOTONIC, &due);
}

static void try_store(tg_inbox_service *service)
{
    tg_inbox_store *store = &service->store->calls;
    if (store->open(store, &service->failure))
        return;
    tg_sched_refresh(&service->sched);
    service->refused = !tg_store_may_recover(&service->failure);
    if (!service->refused)
        tg_inbox_desk_note_fault(service->desk, &service->failure);
}

/* The store is also opened and closed on this thread. Its signals are blocked, so a write past
 * RLIMIT_FSIZE fails rather than killing the process with SIGXFSZ. */
static void *serve(void *argument)
{
    tg_inbox_service *service = argument;
    try_store(service);
    sem_post(&service->tried);
    for (bool last = service->refused; !last;) {
        await_work(service);
        last = atomic_load(&service->store->stop_ns) != 0;
        tg_sched_refresh(&service->sched);
        tg_sched_sync_wall_clock(&service->sched);
        tg_mailbox_drain(&service->mailbox);
        tg_sched_run(&service->sched);
    }
    service->store->close(service->store);
    return NULL;
}

/* HOST[/VIRTUAL-HOST]. The port is left out, so that a move to TLS or WebSocket keeps the ids. */
static char *default_scope(const char *peer, const char *virtual_host)
{
    const size_t host_len = (size_t)(strrchr(peer, ':') - peer);
    char *scope = tg_format("%.*s%s%s", (int)host_len, peer, virtual_host ? "/" : "",
                            virtual_host ? virtual_host : "");
    for (size_t i = 0; i < host_len; i++)
        scope[i] = (char)tolower((unsigned char)scope[i]);
    return scope;
}

static bool check_names(const char *scope, const tg_strings *sources, tg_error *error)
{
    if (strlen(scope) > SCOPE_LENGTH_MAX)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--inbox-scope, which is by default the broker's host, is over %d bytes",
                       SCOPE_LENGTH_MAX);
    for (size_t i = 0; i < sources->count; i++) {
        if (strlen(sources->items[i]) > SOURCE_LENGTH_MAX)
            return tg_fail(error, TG_ERROR_INVALID, "with --inbox, a --source has at most %d bytes",
                           SOURCE_LENGTH_MAX);
    }
    return true;
}

tg_inbox_service *tg_inbox_service_new(const tg_inbox_config *config, tg_team *team,
                                       const char *peer, const char *virtual_host, tg_error *error)
{
    if (!config->scope && strchr(peer, ',')) {
        (void)tg_fail(error, TG_ERROR_INVALID,
                      "--inbox needs --inbox-scope when --url lists several hosts; to keep the ids "
                      "of one host, give its name in lower case, then any /VIRTUAL-HOST");
        return NULL;
    }
    tg_inbox_service *service = tg_calloc_aligned(1, sizeof *service);
    service->mailbox.wake = wake;
    service->scope = config->scope ? tg_strdup(config->scope) : default_scope(peer, virtual_host);
    sem_init(&service->mail, 0, 0);
    sem_init(&service->tried, 0, 0);
    tg_sched_init(&service->sched, tg_monotonic_ns, NULL, tg_random_seed());
    tg_sched_sync_wall_clock(&service->sched);
    if (!check_names(service->scope, &team->policy->sources, error) ||
        !(service->store = tg_store_new(config->location, error))) {
        tg_inbox_service_free(service);
        return NULL;
    }
    service->store->location_file = config->location_file;
    service->desk = tg_inbox_desk_new(&(tg_inbox_desk_config){
        .team = team,
        .store = &service->store->calls,
        .scope = service->scope,
        .retention_ns = config->retention_ns,
        .mailbox = &service->mailbox,
        .sched = &service->sched,
        .log = &service->log,
    });
    return service;
}

tg_inbox_desk *tg_inbox_service_start(tg_inbox_service *service, const tg_log *log, tg_error *error)
{
    service->log = *log;
    service->log.sched = &service->sched;
    service->has_thread =
        tg_thread_start(&service->thread, "tripgate-inbox", NULL, serve, service, error);
    if (!service->has_thread)
        return NULL;
    while (sem_wait(&service->tried) != 0) {
    }
    if (!service->refused)
        return service->desk;
    (void)tg_fail(error, service->failure.code, "%s", service->failure.text);
    return NULL;
}

void tg_inbox_service_stop(tg_inbox_service *service)
{
    if (!service || !service->has_thread)
        return;
    service->has_thread = false;
    atomic_store(&service->store->stop_ns, tg_monotonic_ns(NULL) + LAST_RECORDS_NS);
    sem_post(&service->mail);
    pthread_join(service->thread, NULL);
}

void tg_inbox_service_free(tg_inbox_service *service)
{
    if (!service)
        return;
    tg_inbox_service_stop(service);
    tg_inbox_desk_free(service->desk);
    if (service->store)
        service->store->free(service->store);
    tg_sched_fini(&service->sched);
    sem_destroy(&service->mail);
    sem_destroy(&service->tried);
    free(service->scope);
    free(service);
}
