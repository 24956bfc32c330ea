#include "handlers/command.h"

#include "base/secret.h"
#include "call/call.h"
#include "handlers/batch_json.h"

#include <signal.h>
#include <stdlib.h>

enum {
    SPAWNER_THREADS = 16,
    QUOTE_MAX = 40,
    CALL_DIGITS_MAX = 19,
};

static bool discards_exit_statuses(void)
{
    struct sigaction action;
    return sigaction(SIGCHLD, NULL, &action) == 0 &&
           (action.sa_handler == SIG_IGN || (action.sa_flags & SA_NOCLDWAIT));
}

tg_command *tg_command_of(const char *flag, tg_bytes text, const tg_builtin_config *config,
                          tg_error *error)
{
    if (discards_exit_statuses()) {
        tg_fail(error, TG_ERROR_INVALID,
                "%s: this program ignores SIGCHLD, which discards a command's exit status", flag);
        return NULL;
    }
    tg_metadata_choice shown;
    if (!tg_metadata_choice_init(&shown, &config->fields, &config->properties, error))
        return NULL;
    tg_command *command = TG_NEW(tg_command);
    *command = (tg_command){.text = tg_bytes_dup(text),
                            .spawner = tg_pool_new("tripgate-spawn", SPAWNER_THREADS),
                            .shown = shown};
    return command;
}

void *tg_command_new(tg_bytes spec, const tg_builtin_config *config, tg_error *error)
{
    const size_t start = (size_t)((const char *)memchr(spec.data, ':', spec.len) - spec.data) + 1;
    const tg_bytes text = tg_bytes_trim((tg_bytes){spec.data + start, spec.len - start});
    tg_status_map exits;
    if (text.len == 0) {
        tg_fail(error, TG_ERROR_INVALID, "--handler: a command must follow %.*s",
                TG_BYTES_ARGS(spec));
        return NULL;
    }
    if (!tg_exit_map_init(&exits, &config->verdicts, error))
        return NULL;
    tg_command *command = tg_command_of("--handler", text, config, error);
    if (command) {
        command->workers = config->workers;
        command->exits = exits;
        command->batches = config->batches;
        command->json_bodies = config->json_bodies;
    }
    return command;
}

void tg_command_free(void *shared)
{
    tg_command *command = shared;
    tg_pool_free(command->spawner);
    tg_secret_free(command->text);
    free(command);
}

bool tg_command_take_line(tg_buf *partial, tg_bytes *output, size_t limit, tg_bytes *line)
{
    if (output->len == 0)
        return false;
    const char *end = memchr(output->data, '\n', output->len);
    *line = (tg_bytes){output->data, end ? (size_t)(end - output->data) : output->len};
    *output = end ? (tg_bytes){end + 1, output->len - line->len - 1} : (tg_bytes){0};
    if (!end || partial->len) {
        tg_buf_append(partial, *line);
        *line = tg_buf_bytes(partial);
    }
    if (!end && line->len <= limit)
        return false;
    partial->len = 0;
    return true;
}

uint64_t tg_command_take_call_number(tg_bytes *line)
{
    uint64_t number = 0;
    size_t at = 0;
    for (;
         at < TG_MIN(line->len, CALL_DIGITS_MAX) && line->data[at] >= '0' && line->data[at] <= '9';
         at++)
        number = number * 10 + (uint64_t)(line->data[at] - '0');
    *line = tg_bytes_trim((tg_bytes){line->data + at, line->len - at});
    return number;
}

/* Takes what precedes the JSON. `answer` is left with the JSON, or absent. */
static tg_bytes take_verdict_name(tg_bytes *answer)
{
    const char *brace = memchr(answer->data, '{', answer->len);
    const tg_bytes name = {answer->data, brace ? (size_t)(brace - answer->data) : answer->len};
    *answer = (tg_bytes){brace, answer->len - name.len};
    return tg_bytes_trim(name);
}

tg_verdict tg_command_judge_answer(tg_delivery *delivery, tg_bytes answer, tg_verdict unstated)
{
    if (TG_LIKELY(tg_bytes_equal(answer, TG_LITERAL("complete"))))
        return TG_COMPLETE;
    const tg_bytes name = take_verdict_name(&answer);
    tg_verdict verdict = unstated;
    if (name.len ? !tg_verdict_parse(name, &verdict) : unstated == TG_VERDICT_COUNT) {
        char *quote = tg_text_as_utf8(tg_bytes_cut(name, QUOTE_MAX));
        (void)tg_delivery_fail(delivery, TG_RETRY, "BadVerdict",
                               "the handler answered '%s', which is no verdict", quote);
        free(quote);
        return TG_RETRY;
    }
    if (tg_verdict_completes(verdict) && tg_batch_refuse_results(delivery, answer) != TG_COMPLETE)
        return TG_RETRY;
    return tg_verdict_explain(delivery, verdict, answer);
}

tg_verdict tg_command_judge_batch_answer(tg_delivery *call, tg_bytes answer)
{
    tg_bytes json = answer;
    tg_verdict verdict = TG_RETRY;
    if (!tg_verdict_parse(take_verdict_name(&json), &verdict) || !tg_verdict_completes(verdict))
        return tg_command_judge_answer(call, answer, TG_VERDICT_COUNT);
    if (verdict != TG_COMPLETE)
        verdict = tg_verdict_explain(call, verdict, json);
    return !tg_verdict_completes(verdict) || tg_batch_read_results(call, json) == TG_COMPLETE
               ? verdict
               : TG_RETRY;
}
