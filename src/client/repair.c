#include "client/repair.h"

#include "amqp/rewrite.h"
#include "base/units.h"
#include "base/utf8.h"
#include "brokers/copy.h"
#include "handlers/child.h"
#include "handlers/command_metadata.h"

#include <stdlib.h>

enum {
    PROCESSES_MAX = 64 /* whose descriptors fit the usual limit of 1,024 */
};

struct tg_repairer {
    tg_parent parent;
    tg_command *command;
    tg_client *client;
    const char *source;
    uint32_t concurrency, running;
    tg_list waiting;
    tg_task fill;
};

struct tg_repair {
    tg_child child;
    tg_repairer *repairer;
    tg_list node;        /* in `waiting`, until it has a process */
    tg_repaired_fn done; /* NULL once it is cancelled */
    void *context;
    tg_buf encoded, output;
    tg_message message;
    tg_strings variables;
    tg_timer timeout;
    tg_error failure; /* its code is 0 until then */
};

static tg_repair *repair_of(tg_child *child)
{
    return TG_CONTAINER_OF(child, tg_repair, child);
}

/* A string or a binary value stays one, since that decides what a consumer's SDK makes of it. */
static bool put_body_back(tg_repair *repair, tg_buf *out)
{
    const tg_message *message = &repair->message;
    const tg_bytes body = tg_buf_bytes(&repair->output);
    if (tg_bytes_equal(body, tg_message_body(message))) {
        tg_buf_append(out, message->encoded);
        return true;
    }
    if (body.len == 0)
        return tg_fail(&repair->failure, TG_ERROR_INVALID, "the repair command printed nothing");

    const tg_body_kind kind = tg_message_body_kind(message);
    tg_value old = {0};
    if (kind == TG_BODY_VALUE || kind == TG_BODY_SEQUENCE)
        (void)tg_message_body_section(message, &(size_t){0}, &old);
    if (old.type == TG_TYPE_STRING && !tg_utf8_is_valid(body))
        return tg_fail(&repair->failure, TG_ERROR_INVALID,
                       "its body is a string, and what the repair command printed is not UTF-8");
    if (old.type != TG_TYPE_NULL && old.type != TG_TYPE_STRING && old.type != TG_TYPE_BINARY)
        return tg_fail(&repair->failure, TG_ERROR_INVALID,
                       "its body is made of AMQP values, whose types the repair command's output "
                       "would lose");
    if (old.type == TG_TYPE_NULL)
        tg_message_rewrite(message, &(tg_rewrite){.data_body = body}, out);
    else
        tg_message_replace_value(message, (tg_value){.type = old.type, .bytes = body}, out);
    return true;
}

static void end(tg_repair *repair)
{
    tg_buf repaired = {0};
    if (repair->done) {
        const bool ok = repair->failure.code == 0 && put_body_back(repair, &repaired);
        repair->done(repair->context, ok ? &repaired : NULL, repair->failure.text);
    }
    tg_buf_fini(&repaired);
    tg_child_fini(&repair->child);
    tg_message_fini(&repair->message);
    tg_strings_fini(&repair->variables);
    tg_buf_fini(&repair->encoded);
    tg_buf_fini(&repair->output);
    free(repair);
}

static void on_printed(tg_child *child, tg_bytes bytes)
{
    tg_repair *repair = repair_of(child);
    const uint64_t most = repair->repairer->client->options->policy.max_message_size;
    if (child->killed)
        return;
    if (repair->output.len + bytes.len <= most) {
        tg_buf_append(&repair->output, bytes);
        return;
    }
    tg_fail(&repair->failure, TG_ERROR_INVALID,
            "the repair command printed more than %s (--max-message-size)",
            tg_size_text(most).text);
    tg_child_kill(child);
}

static void time_out(tg_timer *timer)
{
    tg_repair *repair = TG_CONTAINER_OF(timer, tg_repair, timeout);
    if (repair->child.killed)
        return;
    tg_fail(&repair->failure, TG_ERROR_TIMEOUT,
            "the repair command did not finish within %s (--handler-timeout)",
            tg_duration_text(repair->repairer->client->options->policy.handler_timeout_ns).text);
    tg_child_kill(&repair->child);
}

static void on_ended(tg_child *child)
{
    tg_repair *repair = repair_of(child);
    tg_repairer *self = repair->repairer;
    tg_timer_cancel(self->parent.sched, &repair->timeout);
    if (repair->failure.code == 0 && !tg_child_succeeded(child))
        tg_fail(&repair->failure, TG_ERROR_INVALID, "the repair command %s",
                tg_child_describe_end(child).text);
    self->running--;
    end(repair);
    tg_task_defer(self->parent.sched, &self->fill);
    tg_client_wake(self->client); /* tg_repairer_free() may be waiting */
}

static bool start_process(tg_repairer *self, tg_repair *repair)
{
    tg_message *message = &repair->message;
    if (!tg_message_parse(message, tg_buf_bytes(&repair->encoded), &repair->failure))
        return false;
    const tg_metadata metadata = {message, tg_copy_original_id(message), 1, self->source,
                                  self->command->shown};
    if (!tg_metadata_add_variables(&repair->variables, &metadata))
        return tg_fail(&repair->failure, TG_ERROR_INVALID,
                       "its properties are too large for the repair command's environment: "
                       "choose among them with --properties");
    tg_timer_after(self->parent.sched, &repair->timeout,
                   self->client->options->policy.handler_timeout_ns);
    tg_child_start(&repair->child, &self->parent, -1, tg_message_body(message),
                   (const char *const *)repair->variables.items);
    return true;
}

static void fill(tg_task *task)
{
    tg_repairer *self = TG_CONTAINER_OF(task, tg_repairer, fill);
    for (tg_list *node;
         self->running < self->concurrency && (node = tg_list_pop(&self->waiting));) {
        tg_repair *repair = TG_CONTAINER_OF(node, tg_repair, node);
        if (start_process(self, repair))
            self->running++;
        else
            end(repair);
    }
}

tg_repair *tg_repair_start(tg_repairer *repairer, tg_buf *message, tg_repaired_fn done,
                           void *context)
{
    tg_repair *repair = TG_NEW(tg_repair);
    *repair = (tg_repair){
        .repairer = repairer, .done = done, .context = context, .timeout.fire = time_out};
    tg_buf_move(&repair->encoded, message);
    tg_list_append(&repairer->waiting, &repair->node);
    tg_task_defer(repairer->parent.sched, &repairer->fill);
    return repair;
}

void tg_repair_cancel(tg_repair *repair)
{
    if (!repair)
        return;
    repair->done = NULL;
    if (repair->child.parent) {
        tg_child_kill(&repair->child);
    } else {
        tg_list_remove(&repair->node);
        end(repair);
    }
}

tg_repairer *tg_repairer_new(tg_client *client, const char *command, const char *source,
                             uint32_t concurrency, tg_error *error)
{
    static const tg_child_events events = {.printed = on_printed, .ended = on_ended};
    if (tg_bytes_trim(tg_bytes_of(command)).len == 0) {
        tg_fail(error, TG_ERROR_INVALID, "--repair needs a command");
        return NULL;
    }
    tg_command *checked =
        tg_command_of("--repair", tg_bytes_of(command), &client->options->handler, error);
    if (!checked)
        return NULL;
    tg_repairer *self = TG_NEW(tg_repairer);
    *self = (tg_repairer){
        .parent = {checked, &events, client->loop, client->sched, &client->silence},
        .command = checked,
        .client = client,
        .source = source,
        .concurrency = TG_MIN(concurrency, PROCESSES_MAX),
        .fill.run = fill,
    };
    tg_list_init(&self->waiting);
    return self;
}

void tg_repairer_free(tg_repairer *repairer)
{
    if (!repairer)
        return;
    while (repairer->running > 0)
        tg_client_run(repairer->client, TG_NEVER);
    tg_task_cancel(&repairer->fill);
    tg_command_free(repairer->command);
    free(repairer);
}
