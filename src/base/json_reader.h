/* Checks JSON and picks values out of it in one pass, building no tree. Any thread. */
#ifndef TG_BASE_JSON_READER_H
#define TG_BASE_JSON_READER_H

#include "base/bytes.h"

enum {
    TG_JSON_DEPTH_MAX = 256
};

typedef enum tg_json_fault {
    TG_JSON_FINE,
    TG_JSON_MALFORMED,
    TG_JSON_TOO_DEEP,
    TG_JSON_WRONG_TYPE,
} tg_json_fault;

/* A position in borrowed text. After a fault the reader is at its end, and every call finds
 * nothing. */
typedef struct tg_json {
    const char *at, *end;
    const char *window;
    uint64_t stops; /* a bit for each quote, backslash and control character still ahead there */
    unsigned depth;
    bool just_entered;
    tg_json_fault fault;
} tg_json;

/* Passes over a byte order mark. */
tg_json tg_json_of(tg_bytes text);

/* Passes over white space, and tells whether the next value begins with `first`. */
bool tg_json_is_next(tg_json *json, char first);

/* Enters the object that comes next. Any other value is skipped and gives false; unless it is null,
 * that is TG_JSON_WRONG_TYPE. */
bool tg_json_enter(tg_json *json);

/* The next member's name as it is written, after which its value must be read. False at the end of
 * the object, which it leaves. */
bool tg_json_next_member(tg_json *json, tg_bytes *name);

/* Whether a name from tg_json_next_member() means `wanted`, in any letter case. */
bool tg_json_name_is(tg_bytes written, const char *wanted);

/* As tg_json_enter() and tg_json_next_member(), for an array. */
bool tg_json_enter_array(tg_json *json);
bool tg_json_next_item(tg_json *json);

/* Reads any value, and gives it as it is written. */
tg_bytes tg_json_skip(tg_json *json);

/* A value from tg_json_skip() without its quotes, if it has any. Escapes stay as they are. */
static inline tg_bytes tg_json_unquoted(tg_bytes value)
{
    return value.len >= 2 && value.data[0] == '"' ? (tg_bytes){value.data + 1, value.len - 2}
                                                  : value;
}

/* Checks that nothing follows, and gives the first fault of all. */
tg_json_fault tg_json_finish(tg_json *json);

#endif
