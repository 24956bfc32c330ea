/* The one table of options, and what reads and writes the field behind a row. */
#ifndef TG_OPTIONS_OPTION_TABLE_H
#define TG_OPTIONS_OPTION_TABLE_H

#include "base/flags.h"
#include "options/options.h"

enum {
    TG_OPTION_VALUE_MAX = 65536, /* bytes in a value */
    TG_OPTION_REPEATS_MAX = 1024,
};

typedef enum tg_option_kind {
    TG_OPTION_HEADING, /* no option: starts a group */
    TG_OPTION_SWITCH,
    TG_OPTION_CHOICE, /* the field takes the word's position in `argument` */
    TG_OPTION_COUNT,
    TG_OPTION_SIZE,
    TG_OPTION_DURATION,
    TG_OPTION_DECIMAL,
    TG_OPTION_TEXT,
    TG_OPTION_LIST,
    TG_OPTION_CPUS,
} tg_option_kind;

typedef struct tg_option {
    const char *name;
    tg_option_kind kind;
    size_t offset, size;  /* of the field in tg_options */
    const char *argument; /* what the value is called */
    const char *help;
    const char *advice; /* as in tg_flag */
    /* Values, written as a user would. Without `initial` the field keeps what it has: zero, or the
     * breaker's own default. */
    const char *initial, *least, *most;
    const char *word; /* such as "off": stands for `word_value`, which may be out of range */
    uint64_t word_value;
    bool zero_is_off; /* takes 0 for off; otherwise 0 must be within the range */
    /* The offset of the field that holds the path of a secret that is reread; or 0. For a list,
     * that field is a list of paths. */
    size_t file_offset;
    bool secret;
    bool exact;           /* may be empty, and keeps quotes and spaces, unless `saved` */
    bool commas;          /* commas separate the values of a list */
    bool variable_commas; /* likewise, but only if `saved`: a value may contain a comma */
} tg_option;

extern const tg_option tg_option_table[];
extern const size_t tg_option_table_size;

/* Ignores letter case, and takes `_` for `-`. `from_file` tells whether the name is a secret's with
 * "-file" added. NULL if there is no such option. */
const tg_option *tg_option_find(tg_bytes name, bool *from_file);

/* Likewise, but it also takes a name that has a typo. */
const tg_option *tg_option_find_near(tg_bytes name, bool *from_file);

/* Fails for a name that tg_option_find() does not know, and suggests one that is close. `dashes`
 * go before each name. */
bool tg_option_fail_unknown(tg_bytes name, const char *dashes, tg_error *error);

/* Whether a command takes the option; any does if `scope` is NULL. */
bool tg_option_is_within(const tg_option *option, bool variable, tg_option_scope_fn scope,
                         const void *context);

/* Writes the name of the option's environment variable. */
void tg_option_variable(const tg_option *option, char *name, size_t size);

/* A program's own flags, then a flag for each option, and NAME-file for each secret. */
typedef struct tg_option_flags {
    tg_flags all;
    char file_names[TG_OPTIONS_MAX][TG_FLAG_NAME_SIZE];
    tg_flag items[];
} tg_option_flags;

/* The flags store into `options`, and those outside `scope` are refused. For free(). */
TG_ALLOCATES tg_option_flags *tg_option_flags_new(tg_options *options, tg_flags own,
                                                  tg_option_scope_fn scope, const void *context);

/* Stores a value and marks the option as given, or fails, changing nothing, with a text that lacks
 * the option's name. A value is `saved` if it comes from a variable or a file. */
TG_MUST_USE bool tg_option_store(tg_options *options, const tg_option *option, tg_bytes value,
                                 bool saved, tg_error *error);

/* As tg_option_store(), with the contents of a file. */
TG_MUST_USE bool tg_option_store_file(tg_options *options, const tg_option *option, tg_bytes path,
                                      tg_error *error);

/* Sets the defaults that depend on other options. Call it after storing a batch of values. */
void tg_options_derive_defaults(tg_options *options);

/* The field as a user would write it; empty for a list or a set of CPUs. Not for secrets. */
void tg_option_show(const tg_options *options, const tg_option *option, char *text, size_t size);

/* Copies the field from other options, without freeing what the field held. */
void tg_option_copy(tg_options *options, const tg_options *from, const tg_option *option);

/* Wipes and frees what the field owns. */
void tg_option_release(tg_options *options, const tg_option *option);

static inline void *tg_option_field(tg_options *options, const tg_option *option)
{
    return (char *)options + option->offset;
}

#endif
