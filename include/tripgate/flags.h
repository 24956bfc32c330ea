/* For a program that has command-line flags of its own, beside the options. */
#ifndef TRIPGATE_FLAGS_H
#define TRIPGATE_FLAGS_H

#include <tripgate/options.h>

/* Written `--name value` or `--name=value`, in any letter case and with `_` or `-`. Fixed. */
typedef struct tg_flag {
    const char *name; /* in lower case, without the dashes */
    /* Gets a value, which points into the arguments; a switch gets "on" or "off". An error's text
     * need not name the flag. NULL refuses the flag as belonging to another command. */
    bool (*store)(const struct tg_flag *flag, char *value, tg_error *error);
    void *target;       /* for `store` */
    const void *row;    /* for `store`; flags with the same row are spellings of one setting */
    const char *advice; /* what to tell a user who gives two values; or NULL */
    bool is_switch;     /* stands alone, or takes on or off */
    bool repeats;       /* otherwise a second, different value is an error */
    bool secret;        /* no error quotes what may be its value */
} tg_flag;

/* Reads the arguments from argv[0] on, but not the environment. A flag of `own` hides an option of
 * the same name. `scope` is as for tg_options_parse_within(). False at the first bad argument. */
TG_API TG_MUST_USE bool tg_options_parse_flags(tg_options *options, int argc, char *const *argv,
                                               const tg_flag *own, size_t own_count,
                                               tg_option_scope_fn scope, const void *context,
                                               tg_error *error);

#endif
