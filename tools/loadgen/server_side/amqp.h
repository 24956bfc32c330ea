/* The server's end of an AMQP connection, on the library's engine. The rules of amqp/connection.h
 * apply. */
#ifndef LOADGEN_SERVER_SIDE_AMQP_H
#define LOADGEN_SERVER_SIDE_AMQP_H

#include "amqp/link.h"

typedef struct tg_amqp_server_events {
    tg_amqp_conn_events conn;
    /* Whether to let this client in. Only PLAIN has a user and a password, and a client that skips
     * SASL has no mechanism. */
    bool (*authenticate)(void *context, tg_bytes mechanism, tg_bytes user, tg_bytes password);
    /* Call tg_amqp_link_adopt() here, and answer the attach now or later. */
    void (*link_requested)(void *context, tg_amqp_link *link, const tg_amqp_attach *request);
} tg_amqp_server_events;

/* Offers `config->mechanisms`, by default PLAIN and ANONYMOUS. `events` must outlive it. */
tg_amqp_conn *tg_amqp_server_new(tg_sched *sched, const tg_amqp_conn_config *config,
                                 const tg_amqp_server_events *events, void *context);

/* Bytes written or waiting for a session's window that `output` has not had yet. */
size_t tg_amqp_conn_backlog(const tg_amqp_conn *conn);

/* Take a requested link's events, then grant it, or refuse it with tg_amqp_link_close(). The
 * reply's name and role are filled in. Credit that came before the grant is kept, with no `flow`
 * event to announce it. */
void tg_amqp_link_adopt(tg_amqp_link *link, const tg_amqp_link_config *config);
void tg_amqp_link_grant(tg_amqp_link *link, const tg_amqp_attach *reply);

/* Writes the link's pending flow and dispositions now, so that later ones share no frame with them.
 */
void tg_amqp_link_flush_dispositions(tg_amqp_link *link);

/* Asks for the state of the link's session, as Service Bus does to see whether a client lives. */
void tg_amqp_link_echo_session(tg_amqp_link *link);

/* Senders. Whether the latest flow asked for a drain, even one that has been answered. */
bool tg_amqp_link_was_told_to_drain(const tg_amqp_link *link);

#endif
