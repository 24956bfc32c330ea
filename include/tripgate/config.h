/* The routes file, read into options. One thread at a time. */
#ifndef TRIPGATE_CONFIG_H
#define TRIPGATE_CONFIG_H

#include <tripgate/options.h>

typedef struct tg_config tg_config;

/* Reads the file that the option "config" names. Options that are set in `options` override the
 * file's top level, and the option "route" selects a single route. With no file, or a file with no
 * `routes`, there is one route, which has no name. NULL, with the file, line and key at fault, if
 * it is bad. */
TG_API TG_MUST_USE tg_config *tg_config_read(const tg_options *options, tg_error *error);

/* Wipes the secrets. NULL is allowed. */
TG_API void tg_config_free(tg_config *config);

/* The config owns what the two functions below return. */

/* The top level, which has the settings of the whole process. */
TG_API const tg_options *tg_config_top(const tg_config *config);

typedef struct tg_config_route {
    const char *name;    /* or NULL */
    const char *origin;  /* to put before an error: "FILE:LINE: route NAME: ", or less, or "" */
    tg_options *options; /* including those inherited from the top level */
} tg_config_route;

/* In the file's order, counting from 0. NULL past the last; there is at least one. */
TG_API const tg_config_route *tg_config_route_at(const tg_config *config, size_t index);

#endif
