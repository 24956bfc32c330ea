/* What `exec:` and `worker:` have in common: the checked configuration, and how a command's answer
 * becomes a verdict. The configuration is read-only once made, and shared by every core. */
#ifndef TG_HANDLERS_COMMAND_H
#define TG_HANDLERS_COMMAND_H

#include "handlers/handler.h"
#include "handlers/metadata.h"
#include "handlers/verdicts.h"

typedef struct tg_command {
    char *text; /* may hold a secret */
    uint32_t workers;
    tg_status_map exits;
    /* Starts and reaps processes. Its threads have the CPUs of the thread that made the command,
     * not a worker's single CPU, and the processes inherit those. */
    tg_pool *spawner;
    tg_metadata_choice shown;
    bool batches; /* even a lone message comes as a batch */
    bool json_bodies;
} tg_command;

/* For a command that is not a handler, such as --repair, and has no verdicts. NULL on failure, with
 * an error that names `flag`. Borrows `config`. */
TG_MUST_USE tg_command *tg_command_of(const char *flag, tg_bytes text,
                                      const tg_builtin_config *config, tg_error *error);

/* As a kind's `prepare` and `release`. */
void *tg_command_new(tg_bytes spec, const tg_builtin_config *config, tg_error *error);
void tg_command_free(void *shared);

/* Takes the next line from `output`, joined to any start of it in `partial`. An unfinished line is
 * returned too, once it is longer than `limit`. False if there is no line yet: the rest of `output`
 * is then in `partial`. */
bool tg_command_take_line(tg_buf *partial, tg_bytes *output, size_t limit, tg_bytes *line);

/* Takes the call's number from the front of a worker's answer; 0 if there is none. */
uint64_t tg_command_take_call_number(tg_bytes *line);

/* Reads `[VERDICT] [JSON]`, and gives the delivery the reason, description and delay that the JSON
 * has. Without a verdict the result is `unstated`; pass TG_VERDICT_COUNT to make a missing verdict
 * a failure. */
tg_verdict tg_command_judge_answer(tg_delivery *delivery, tg_bytes answer, tg_verdict unstated);

/* Reads `VERDICT [JSON]` for a batch. With a verdict that completes, the JSON may give single
 * messages other verdicts. */
tg_verdict tg_command_judge_batch_answer(tg_delivery *call, tg_bytes answer);

#endif
