/* Comparing a name from a message or a header with one of ours. Any thread. */
#ifndef TG_BASE_NAMED_H
#define TG_BASE_NAMED_H

#include "base/bytes.h"

/* Compares with a literal in any letter case. Most names differ in length, which costs no call. */
#define TG_IS_NAMED(name, literal)                                                                 \
    ((name).len == sizeof(literal) - 1 && tg_bytes_is_nocase(name, literal))

#endif
