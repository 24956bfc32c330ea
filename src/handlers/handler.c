#include "handlers/kind.h"
#include "handlers/renewal.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    OTHER_DESCRIPTORS = 32 /* for the log, the loops, the broker and the like */
};

struct tg_builtin {
    const tg_handler_kind *kind;
    void *shared;
};

/* A spec's first word, with its colon, names the kind. */
static const tg_handler_kind *kind_of(tg_bytes spec)
{
    static const struct {
        const char *word;
        const tg_handler_kind *kind;
    } kinds[] = {
        {"http:", &tg_http_kind}, {"https:", &tg_http_kind},    {"unix:", &tg_http_kind},
        {"exec:", &tg_exec_kind}, {"worker:", &tg_worker_kind}, {"accept", &tg_accept_kind},
    };
    const char *colon = spec.len ? memchr(spec.data, ':', spec.len) : NULL;
    if (colon)
        spec.len = (size_t)(colon - spec.data) + 1;
    for (size_t i = 0; i < TG_COUNT_OF(kinds); i++)
        if (tg_bytes_is_nocase(spec, kinds[i].word))
            return kinds[i].kind;
    return NULL;
}

tg_builtin *tg_builtin_new(const tg_builtin_config *config, tg_error *error)
{
    const tg_bytes spec = tg_bytes_trim(tg_bytes_of(config->spec));
    const tg_handler_kind *kind = kind_of(spec);
    if (!kind) {
        /* A mistyped URL may hold a password, so it is not quoted. */
        tg_fail(error, TG_ERROR_INVALID,
                "--handler must be http://..., https://..., unix:PATH[:/URL], exec:COMMAND, "
                "worker:COMMAND or accept");
        return NULL;
    }
    if (config->workers && kind != &tg_worker_kind) {
        tg_fail(error, TG_ERROR_INVALID, "--workers is for --handler worker:COMMAND");
        return NULL;
    }
    if (config->protocol != TG_PROTOCOL_PLAIN && kind != &tg_http_kind) {
        tg_fail(error, TG_ERROR_INVALID, "--protocol is for an HTTP handler");
        return NULL;
    }
    const bool has_array = config->protocol == TG_PROTOCOL_JSON ||
                           (config->protocol == TG_PROTOCOL_PLAIN && config->batches);
    if (config->json_bodies && !has_array) {
        tg_fail(error, TG_ERROR_INVALID,
                "--json-bodies needs --protocol json, or --batch with no other protocol");
        return NULL;
    }
    if (kind != &tg_http_kind && tg_builtin_wants_token(config)) {
        tg_fail(error, TG_ERROR_INVALID,
                "--handler-token-command and --handler-scope are for an HTTP handler");
        return NULL;
    }
    if (kind == &tg_http_kind && tg_renewal_is_needed(config))
        kind = &tg_http_renewed_kind;
    void *shared = kind->prepare ? kind->prepare(spec, config, error) : NULL;
    if (kind->prepare && !shared)
        return NULL;
    tg_builtin *builtin = TG_NEW(tg_builtin);
    *builtin = (tg_builtin){kind, shared};
    return builtin;
}

void tg_builtin_free(tg_builtin *builtin)
{
    if (builtin && builtin->shared)
        builtin->kind->release(builtin->shared);
    free(builtin);
}

bool tg_builtin_takes_batches(const tg_builtin *builtin)
{
    return builtin->kind->takes_batches;
}

bool tg_builtin_can_fail(const tg_builtin *builtin)
{
    return builtin->kind->can_fail;
}

uint64_t tg_builtin_descriptors(const tg_builtin *builtin, uint32_t calls)
{
    return builtin->kind->descriptors ? builtin->kind->descriptors(builtin->shared, calls) : 0;
}

/* Calls that fail for lack of a descriptor would open the circuit on a healthy handler. The limit
 * is not simply raised to the hard one, since child processes inherit it. */
bool tg_builtin_make_room(const tg_builtin *builtin, uint32_t calls, uint64_t others,
                          tg_error *error)
{
    struct rlimit limit;
    if (!builtin->kind->descriptors || getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return true;
    const rlim_t needed = tg_builtin_descriptors(builtin, calls) + others + OTHER_DESCRIPTORS;
    if (needed > limit.rlim_max)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--concurrency %u needs %llu open files%s, and the limit is %llu: lower the "
                       "one, or raise the other (ulimit -Hn, LimitNOFILE)",
                       calls, (unsigned long long)needed, others ? " with the other routes" : "",
                       (unsigned long long)limit.rlim_max);
    const rlim_t ample = TG_MIN(2 * needed, limit.rlim_max); /* some are opening or closing */
    if (limit.rlim_cur >= ample)
        return true;
    limit.rlim_cur = ample;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ||
           tg_fail(error, TG_ERROR_SYSTEM, "cannot raise the limit on open files: %s",
                   tg_errno_text(errno));
}

tg_handler tg_builtin_open_share(const tg_builtin *builtin, tg_loop *loop, tg_log *log,
                                 tg_builtin_share share)
{
    return builtin->kind->open(builtin->shared, loop, log, share);
}

void tg_builtin_close(const tg_builtin *builtin, tg_handler handler)
{
    if (builtin->kind->close)
        builtin->kind->close(handler.context);
}
