#include "uplink/broker_client.h"

void tg_broker_client_init(tg_broker_client *self, const tg_dialer_config *options,
                           tg_amqp_client_config client, const tg_sb_cbs_config *tokens)
{
    *self = (tg_broker_client){0};
    if (tokens) {
        tg_sb_cbs_config cbs = *tokens;
        cbs.lifetime_ns = options->sas_lifetime_ns ? options->sas_lifetime_ns : 60 * TG_MINUTE;
        self->cbs = tg_sb_cbs_new(&cbs);
        client.authorizer = tg_sb_cbs_authorizer(self->cbs);
    }
    client.conn.max_frame_size = (uint32_t)options->max_frame_size;
    client.conn.idle_timeout_ns = options->idle_timeout_ns;
    client.conn.accept_linger_ns = TG_ACCEPT_LINGER_NS;
    client.timeout_ns = options->timeout_ns;
    client.retry_delay_ns = options->retry_delay_ns;
    client.retry_max_delay_ns = options->retry_max_delay_ns;
    self->amqp = tg_amqp_client_new(&client);
    if (self->cbs)
        tg_sb_cbs_start(self->cbs, self->amqp);
}

void tg_broker_client_fini(tg_broker_client *self)
{
    tg_sb_cbs_free(self->cbs);
    tg_amqp_client_free(self->amqp);
}
