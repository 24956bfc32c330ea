/* Links that are attached and detached by blocking calls. */
#include "client/core.h"
#include "servicebus/wire.h"

enum {
    THROTTLED_TRIES = 4
};

static void on_flow(void *context)
{
    const tg_client_link *link = context;
    tg_client_wake(link->client);
}

static void on_attached(void *context, const tg_amqp_attach *reply)
{
    tg_client_link *link = context;
    link->answered = true;
    if (!tg_address_approve(link->client->amqp, link->address, reply, &link->error)) {
        tg_amqp_link_abandon(link->amqp, NULL);
        link->amqp = NULL;
    }
    tg_client_wake(link->client);
}

static void on_message(void *context, const tg_amqp_transfer *transfer)
{
    tg_client_link *link = context;
    if (link->message)
        link->message(link, transfer);
    tg_client_wake(link->client);
}

static void on_outcome(void *context, void *token, uint32_t id, const tg_amqp_outcome *outcome,
                       bool settled)
{
    (void)settled;
    tg_client_link *link = context;
    link->outcome(link, token, id, outcome);
    tg_client_wake(link->client);
}

static void on_closed(void *context, const tg_error *error)
{
    tg_client_link *link = context;
    link->amqp = NULL;
    link->answered = true;
    if (error)
        link->error = tg_address_refusal(error);
    if (link->closed)
        link->closed(link);
    tg_client_wake(link->client);
}

/* The link has its own timeout, and ends with its connection. */
static void await_answer(tg_client_link *link)
{
    for (link->answered = false; !link->answered;)
        tg_client_run(link->client, TG_NEVER);
}

static bool attach_once(tg_client_link *link, const char *address, bool receiver)
{
    static const tg_amqp_link_events events = {
        .attached = on_attached,
        .message = on_message,
        .flow = on_flow,
        .outcome = on_outcome,
        .closed = on_closed,
    };
    tg_client *client = link->client;
    link->error.code = 0;
    tg_amqp_conn *conn = tg_client_authorize(client, address, &link->error);
    if (!conn)
        return false;
    tg_amqp_attach attach = {0};
    tg_buf scratch = {0}, spelling = {0};
    if (receiver) {
        tg_sb_receiver_attach(&attach, &scratch, address, link->session_id != NULL,
                              tg_bytes_of(link->session_id), 0);
        attach.settle_second = client->service_bus;
    }
    tg_address_describe(client->amqp, address, &attach, &spelling);
    const tg_amqp_link_config config = {
        .events = &events,
        .context = link,
        .timeout_ns = client->options->broker.timeout_ns,
        .keep_limit = client->options->policy.max_message_size,
    };
    link->amqp = tg_amqp_link_open(conn, &attach, &config);
    tg_buf_fini(&scratch);
    tg_buf_fini(&spelling);
    await_answer(link);
    return link->amqp != NULL;
}

/* False if there is no point in another try. */
static bool wait_out_throttling(tg_client *client, const tg_error *error, uint32_t tries)
{
    if (error->code != TG_ERROR_THROTTLED || tries == THROTTLED_TRIES)
        return false;
    tg_client_sleep(client, client->sched->now_ns +
                                tg_amqp_backoff_ns(tg_amqp_client_settings(client->amqp), tries));
    return true;
}

bool tg_client_attach(tg_client *client, tg_client_link *link, const char *address, bool receiver,
                      tg_error *error)
{
    link->client = client;
    link->address = address;
    for (uint32_t tries = 1;
         !attach_once(link, address, receiver) && wait_out_throttling(client, &link->error, tries);)
        tries++;
    return link->amqp || tg_fail(error, link->error.code, "%s", link->error.text);
}

void tg_client_detach(tg_client_link *link)
{
    if (!link->amqp)
        return;
    tg_amqp_link_close(link->amqp, NULL);
    await_answer(link);
}

typedef struct probe {
    tg_proof proof;
    tg_client *client;
    bool is_done;
} probe;

static void on_proof(tg_proof *proof, const tg_error *error)
{
    (void)error;
    probe *self = TG_CONTAINER_OF(proof, probe, proof);
    self->is_done = true;
    tg_client_wake(self->client);
}

bool tg_client_probe(tg_client *client, const char *address, bool receiver, tg_error *error)
{
    probe self = {{client->amqp, address, receiver, .done = on_proof}, client, false};
    const tg_error *refusal = &self.proof.refusal;
    uint32_t tries = 0;
    do {
        self.is_done = false;
        tg_proof_start(&self.proof);
        if (!tg_client_await(client, &self.is_done, error)) {
            tg_proof_cancel(&self.proof);
            return false;
        }
    } while (wait_out_throttling(client, refusal, ++tries));
    return refusal->code == 0 || tg_fail(error, refusal->code, "%s", refusal->text);
}

bool tg_client_wants_sessions(const tg_error *refusal)
{
    return refusal->code == TG_ERROR_NOT_ALLOWED && strstr(refusal->text, "requires sessions");
}
