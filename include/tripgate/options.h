/* Settings. The names and values are those of the command line, without the dashes. */
#ifndef TRIPGATE_OPTIONS_H
#define TRIPGATE_OPTIONS_H

#include <tripgate/types.h>

/* One thread at a time. */
typedef struct tg_options tg_options;

/* Every option at its default. */
TG_API TG_MUST_USE tg_options *tg_options_new(void);

/* Wipes the secrets. NULL is allowed. */
TG_API void tg_options_free(tg_options *options);

/* Copies the value. An option that repeats, such as "source", gains another value. A secret, such
 * as "password", is read from a file under the name "password-file". False, with the options
 * unchanged, for an unknown name or a bad value. */
TG_API TG_MUST_USE bool tg_options_set(tg_options *options, const char *name, const char *value,
                                       tg_error *error);

/* Reads `--name value` and `--name=value` from argv[0] on, then TRIPGATE_NAME from the environment
 * for each option that is still unset. False at the first bad argument or variable; what was read
 * before it stays set. */
TG_API TG_MUST_USE bool tg_options_parse(tg_options *options, int argc, char *const *argv,
                                         tg_error *error);

/* For a command that takes only some options: whether it takes this one as a flag or, with
 * `variable`, from the environment. `group` is as in tg_option_info. A NULL scope takes all. */
typedef bool (*tg_option_scope_fn)(const char *name, const char *group, bool variable,
                                   const void *context);

/* As tg_options_parse(). A flag outside the scope is an error; a variable outside it is not read.
 */
TG_API TG_MUST_USE bool tg_options_parse_within(tg_options *options, int argc, char *const *argv,
                                                tg_option_scope_fn scope, const void *context,
                                                tg_error *error);

/* Copies each option that is set in `defaults` but not in `options`, and that `scope` would take
 * from the environment. If `options` names a broker, another broker's credentials are not copied.
 */
TG_API void tg_options_adopt(tg_options *options, const tg_options *defaults,
                             tg_option_scope_fn scope, const void *context);

/* Read a duration or a whole number as the options do, for a program's own flags. Any thread. */
TG_API TG_MUST_USE bool tg_read_duration(const char *text, uint64_t *ns, tg_error *error);
TG_API TG_MUST_USE bool tg_read_count(const char *text, uint64_t *count, tg_error *error);

/* Whether the option has been set, in any way. False for an unknown name. */
TG_API bool tg_options_given(const tg_options *options, const char *name);

/* The value of a text option, valid until the options change or are freed. NULL if it has no value,
 * is a secret, repeats, or is not text. */
TG_API const char *tg_options_text(const tg_options *options, const char *name);

/* Overwrites the secrets among the arguments, after parsing, so that `ps` does not show them. */
TG_API void tg_options_wipe_arguments(int argc, char **argv);

/* What help texts are made from. The pointers are static. */
typedef struct tg_option_info {
    const char *name;
    const char *group; /* the options of a group are adjacent */
    const char *help;  /* whole sentences */
    char argument[40]; /* such as "DURATION" or "on|off|observe"; empty for a switch */
    char variable[48]; /* in the environment */
    char initial[40];  /* the default; empty if there is none */
    char range[48];    /* such as "1ms to 1d"; empty unless the value is a number */
    bool repeats, secret;
} tg_option_info;

/* Describes the option at `index`, counting from 0. False past the last. Any thread. */
TG_API bool tg_option_describe_sized(size_t index, tg_option_info *info, size_t info_size);
TG_INLINE bool tg_option_describe(size_t index, tg_option_info *info)
{
    return tg_option_describe_sized(index, info, sizeof *info);
}

#endif
