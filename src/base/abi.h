/* Public structs as a program has them, which may have been compiled with other headers than the
 * library. "Growth" in tripgate/types.h has the rules. Any thread. */
#ifndef TG_BASE_ABI_H
#define TG_BASE_ABI_H

#include "base/base.h"

/* Copies the fields that both structs have, and zeroes the rest of `to`. */
void tg_abi_copy(void *to, size_t to_size, const void *from, size_t from_size);

/* Before reading a program's struct. False if it is larger than ours: ignoring a field that we do
 * not know, such as a condition of a purge, could do harm. */
#define TG_ABI_CHECK(type, size, error) tg_abi_check(#type, sizeof(type), size, error)
TG_MUST_USE bool tg_abi_check(const char *type, size_t our_size, size_t size, tg_error *error);

/* Both of the above. `ours` points to a `type`. */
#define TG_ABI_READ(type, ours, theirs, size, error)                                               \
    (tg_abi_copy(ours, sizeof(type), theirs, size), TG_ABI_CHECK(type, size, error))

#endif
