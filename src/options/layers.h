/* Merging two sets of options, and comparing them. One thread at a time. */
#ifndef TG_OPTIONS_LAYERS_H
#define TG_OPTIONS_LAYERS_H

#include "options/option_table.h"

/* Whom an option is for. These are bits. */
typedef enum tg_option_reach {
    TG_REACH_PROCESS = 1, /* the same for every route, and fixed at the start */
    TG_REACH_BROKER = 2,  /* routes that agree on these share connections */
    TG_REACH_ROUTE = 4,
} tg_option_reach;

tg_option_reach tg_option_reach_of(const tg_option *option);

/* Copies each option that is set in `below` but not in `options`, except the rows that `withheld`
 * marks. If both name a broker, the login, certificates and proxy of `below` are not copied. */
void tg_options_inherit(tg_options *options, const tg_options *below,
                        const bool withheld[static TG_OPTIONS_MAX]);

/* Copies each option that is set in `above`, replacing the value in `options`. */
void tg_options_override(tg_options *options, const tg_options *above);

/* The first option within `reaches` whose values differ; NULL if there is none. */
const tg_option *tg_options_difference(const tg_options *a, const tg_options *b, unsigned reaches);

#endif
