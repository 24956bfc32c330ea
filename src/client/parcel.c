/* Sends that are retried when throttled, as any burst is on Service Bus's Standard tier. */
#include "client/core.h"

#define RETRY_CAP_NS (10 * TG_SECOND)
enum {
    TRIES = 10
};

static void on_sent(void *context, const tg_error *error)
{
    tg_parcel *parcel = context;
    tg_sched *sched = parcel->client->sched;
    const tg_dialer_config *broker = &parcel->client->options->broker;
    parcel->send = NULL;
    if (error && error->code == TG_ERROR_THROTTLED && parcel->tries_left > 0) {
        tg_timer_after(sched, &parcel->retry,
                       tg_backoff_ns(&sched->random, broker->retry_delay_ns,
                                     TG_MIN(broker->retry_max_delay_ns, RETRY_CAP_NS),
                                     TRIES - parcel->tries_left));
        return;
    }
    tg_buf_fini(&parcel->message);
    tg_client_wake(parcel->client);
    parcel->sent(parcel, error);
}

static void try_once(tg_timer *retry)
{
    tg_parcel *parcel = TG_CONTAINER_OF(retry, tg_parcel, retry);
    tg_buf copy = {0};
    tg_buf_append(&copy, tg_buf_bytes(&parcel->message));
    parcel->tries_left--;
    parcel->send = tg_amqp_sender_send(parcel->sender, &copy, on_sent, parcel);
    tg_amqp_send_set_format(parcel->send, parcel->format);
    tg_buf_fini(&copy);
}

void tg_parcel_send(tg_parcel *parcel, tg_client *client, tg_amqp_sender *sender, bool persist)
{
    parcel->client = client;
    parcel->sender = sender;
    parcel->tries_left = persist ? TRIES : 1;
    parcel->retry.fire = try_once;
    try_once(&parcel->retry);
}

void tg_parcel_cancel(tg_parcel *parcel)
{
    if (parcel->send)
        tg_amqp_send_cancel(parcel->send);
    parcel->send = NULL;
    if (parcel->client)
        tg_timer_cancel(parcel->client->sched, &parcel->retry);
    tg_buf_fini(&parcel->message);
}
