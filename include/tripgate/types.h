/* Types that every tripgate header shares, and rules that hold in all of them.
 *
 * Pointers. An argument is borrowed for the call, and must not be NULL unless its comment says so.
 * A callback's `context` may be anything, and is only passed on: keep it valid for as long as the
 * callback may run. A callback's other arguments, and the strings in them, are valid until it
 * returns, except an asynchronous handler's delivery.
 *
 * Failure. A function that takes a tg_error returns false or NULL and fills it in. The library
 * aborts the process only if memory runs out or one of its own assertions fails. That loses no
 * message: the broker keeps whatever was not settled.
 *
 * Growth. A program keeps working, without a rebuild, with later libraries of the same soname:
 * - An enum may gain values at its end, so give a `switch` a default.
 * - A struct may gain fields at its end, unless it is marked "Fixed". Zero in a new field keeps the
 *   old behaviour, so start each struct from an initializer, which zeroes what it does not name.
 * - A function that takes or fills such a struct is inline, and passes the size that the program
 *   was compiled with to an exported NAME_sized(). Bindings for other languages call that. A struct
 *   from newer headers than the library's is refused with TG_ERROR_INVALID if the library would
 *   have to obey it, and accepted if the library only fills it in. */
#ifndef TRIPGATE_TYPES_H
#define TRIPGATE_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TG_API extern "C" __attribute__((visibility("default")))
#else
#define TG_API __attribute__((visibility("default")))
#endif
#define TG_INLINE static inline __attribute__((unused))
#define TG_MUST_USE __attribute__((warn_unused_result))
#define TG_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Every duration and monotonic time is in nanoseconds. */
#define TG_MICROSECOND UINT64_C(1000)
#define TG_MILLISECOND UINT64_C(1000000)
#define TG_SECOND UINT64_C(1000000000)
#define TG_MINUTE (60 * TG_SECOND)

/* A borrowed run of bytes with no terminator. `data` is NULL when the value is absent. Fixed. */
typedef struct tg_bytes {
    const char *data;
    size_t len;
} tg_bytes;

typedef enum tg_error_code {
    TG_ERROR_INVALID = 1, /* the caller's input is wrong */
    TG_ERROR_SYSTEM,      /* the host refused a resource */
    TG_ERROR_DNS,
    TG_ERROR_NETWORK,
    TG_ERROR_TIMEOUT,
    TG_ERROR_TLS,         /* a certificate or the handshake was refused */
    TG_ERROR_CREDENTIALS, /* the peer does not accept who we say we are */
    TG_ERROR_RIGHTS,      /* it does, but does not allow the operation */
    TG_ERROR_NOT_FOUND,
    TG_ERROR_NOT_ALLOWED, /* the operation can never succeed as asked */
    TG_ERROR_DISABLED,    /* an operator has disabled the entity */
    TG_ERROR_THROTTLED,
    TG_ERROR_LOCKED, /* another receiver holds the session */
    TG_ERROR_LOCK_LOST,
    TG_ERROR_PROTOCOL,    /* the peer sent bytes that break the protocol */
    TG_ERROR_BROKER,      /* anything else the broker reports */
    TG_ERROR_INTERRUPTED, /* by tg_client_stop() */
} tg_error_code;

/* Owned by the caller, and meaningful only after a failure. `text` names the cause and holds no
 * secret, but may quote a peer, so escape it before display. Fixed. */
typedef struct tg_error {
    tg_error_code code;
    char text[508];
} tg_error;

/* What to do about an error. Any thread.
 *
 * Retriable: the cause may pass by itself, so try again after a backoff, with a new receiver if
 * tg_receiver_run() failed. These are SYSTEM, DNS, NETWORK, TIMEOUT, DISABLED, THROTTLED, LOCKED,
 * LOCK_LOST and BROKER. The failed call may have had an effect: a send that timed out may arrive.
 *
 * Fatal: the same call will fail until someone changes its arguments, the options, or the broker's
 * entities or rights. These are all the other codes, except that INTERRUPTED is neither. */
TG_API bool tg_error_is_retriable(const tg_error *error);
TG_API bool tg_error_is_fatal(const tg_error *error);

/* Monotonic nanoseconds. Called from any thread; must never go backwards. */
typedef uint64_t (*tg_clock_fn)(void *context);

typedef enum tg_log_level {
    TG_LOG_DEBUG,
    TG_LOG_INFO,
    TG_LOG_WARNING,
    TG_LOG_ERROR,
} tg_log_level;

typedef struct tg_log_record {
    int64_t unix_ms;
    tg_log_level level;
    int core;            /* the worker's number; -1 if it is about no one worker */
    const char *event;   /* a stable name with static lifetime, such as "circuit_open" */
    const char *text;    /* may quote a peer, so escape it before display */
    uint32_t suppressed; /* records of this event that the rate limit dropped before this one */
    /* Each is NULL where it does not apply. The last three come from a message: escape them too. */
    const char *route, *source, *message_id, *session_id, *trace_id;
} tg_log_record;

typedef void (*tg_log_fn)(const tg_log_record *record, void *context);

#endif
