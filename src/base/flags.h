/* The argument parser of every program here. It holds no state, so any thread may call it. No error
 * quotes a value, since a misplaced one may be a secret. */
#ifndef TG_BASE_FLAGS_H
#define TG_BASE_FLAGS_H

#include "base/bytes.h"

#include <tripgate/flags.h>

enum {
    TG_FLAG_NAME_SIZE = 48
};

typedef struct tg_flags {
    const tg_flag *items;
    size_t count;
} tg_flags;

/* Gives each argument's value to its flag's `store`, from argv[0] on. False at the first bad one.
 */
TG_MUST_USE bool tg_flags_read(tg_flags flags, int argc, char *const *argv, tg_error *error);

/* Overwrites the values of the secret flags. */
void tg_flags_wipe(tg_flags flags, int argc, char **argv);

/* Ignores letter case, and takes `_` for `-`. */
bool tg_flag_name_is(tg_bytes typed, const char *name);

/* The first flag of this name, preferring one that has a `store`; NULL if there is none. */
const tg_flag *tg_flags_find(tg_flags flags, tg_bytes typed);

/* The flag that `typed` names, allowing for a typo; NULL if there is none. */
const tg_flag *tg_flags_find_near(tg_flags flags, tg_bytes typed);

/* Fails for an unknown name, and suggests one that is close. `dashes` go before each name. */
bool tg_flags_fail_unknown(tg_flags flags, tg_bytes typed, const char *dashes, tg_error *error);

#endif
