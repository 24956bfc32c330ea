/* What a load consists of, and how its messages are named. Any thread. */
#ifndef LOADGEN_WORKLOAD_H
#define LOADGEN_WORKLOAD_H

#include "base/bytes.h"

#define LG_MAX_COUNT UINT64_C(1000000000)
#define LG_MAX_SESSIONS UINT64_C(1000000)
#define LG_MAX_PROPERTIES UINT64_C(100)
#define LG_SENT_PROPERTY "sent-us"
#define LG_POISON_PROPERTY "poison"

/* Messages are numbered from 0, and message n belongs to session n % sessions. */
typedef struct lg_workload {
    uint64_t count;
    uint64_t size;     /* of a body */
    const char *body;  /* in place of `size` letters; or NULL */
    uint64_t rate;     /* a second; 0 is as fast as they are taken */
    uint64_t sessions; /* at least 1 */
    uint64_t properties;
    uint64_t poison_head, poison_every;
    const char *nimbus_endpoint; /* the messages are events for it; or NULL */
} lg_workload;

static inline bool lg_is_poison(const lg_workload *workload, uint64_t number)
{
    return number < workload->poison_head ||
           (workload->poison_every && (number + 1) % workload->poison_every == 0);
}

/* The names of message 0 and session 0. Others differ only in their digits, of which there must be
 * an even number. */
#define LG_FIRST_MESSAGE_ID TG_LITERAL("m-0000000000")
#define LG_FIRST_SESSION_ID TG_LITERAL("s-000000")
enum {
    LG_NAME_PREFIX = 2
};

static inline void lg_name_write(char *name, tg_bytes first, uint32_t number)
{
#define TENS(d) d "0" d "1" d "2" d "3" d "4" d "5" d "6" d "7" d "8" d "9"
    static const char pairs[] = TENS("0") TENS("1") TENS("2") TENS("3") TENS("4") TENS("5")
        TENS("6") TENS("7") TENS("8") TENS("9");
#undef TENS
    for (size_t end = first.len; end > LG_NAME_PREFIX; end -= 2, number /= 100)
        memcpy(name + end - 2, pairs + (size_t)(number % 100) * 2, 2);
}

/* False if it is not a name of that kind, or its number is not below `limit`. */
static inline bool lg_name_read(tg_bytes name, tg_bytes first, uint64_t limit, uint64_t *number)
{
    if (name.len != first.len || memcmp(name.data, first.data, LG_NAME_PREFIX) != 0)
        return false;
    *number = 0;
    for (size_t i = LG_NAME_PREFIX; i < name.len; i++) {
        if (name.data[i] < '0' || name.data[i] > '9')
            return false;
        *number = *number * 10 + (uint64_t)(name.data[i] - '0');
    }
    return *number < limit;
}

/* The broker's tag holds a message's number and the low bits of its sending time, so the ledger
 * need not store a time. Tag 0 is left for messages that are not ours. */
enum {
    LG_TAG_NUMBER_BITS = 30
};

static inline uint64_t lg_tag(uint64_t number, uint64_t sent_us)
{
    return sent_us << LG_TAG_NUMBER_BITS | (number + 1);
}

static inline uint64_t lg_tag_number(uint64_t tag)
{
    return (tag & ((UINT64_C(1) << LG_TAG_NUMBER_BITS) - 1)) - 1;
}

static inline uint64_t lg_tag_age_us(uint64_t tag, uint64_t now_us)
{
    return (now_us - (tag >> LG_TAG_NUMBER_BITS)) & (UINT64_MAX >> LG_TAG_NUMBER_BITS);
}

#endif
