/* A message's metadata in the environment of a command. No I/O; any thread. */
#ifndef TG_HANDLERS_COMMAND_METADATA_H
#define TG_HANDLERS_COMMAND_METADATA_H

#include "handlers/metadata_json.h"

/* Linux allows one variable 128 KiB, with its name. */
#define TG_METADATA_VARIABLE_MAX (127 * TG_KIB)

/* Adds each "NAME=value", and a NULL past the last. False, with none added, if the JSON passes
 * TG_METADATA_VARIABLE_MAX. */
TG_MUST_USE bool tg_metadata_add_variables(tg_strings *variables, const tg_metadata *metadata);

#endif
