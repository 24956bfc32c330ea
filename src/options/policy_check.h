/* The rules that hold between options. Any thread. */
#ifndef TG_OPTIONS_POLICY_CHECK_H
#define TG_OPTIONS_POLICY_CHECK_H

#include "options/options.h"

/* Fills in what the broker's kind and other options imply. False, with an error that names them, if
 * options conflict. */
TG_MUST_USE bool tg_policy_resolve(tg_policy *policy, const tg_dialer *dialer, tg_error *error);

/* For a handler that can fail: false unless there is a way to dead-letter that destroys nothing. */
TG_MUST_USE bool tg_policy_check_dead_letters(const tg_policy *policy, tg_error *error);

#endif
