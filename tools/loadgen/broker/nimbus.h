/* The entities and routing rules that NimBus provisions for an endpoint. The rules of broker.h
 * apply. */
#ifndef TG_BROKER_NIMBUS_H
#define TG_BROKER_NIMBUS_H

#include "broker/broker.h"

/* Declares topic `name` with its subscriptions, and returns the endpoint's own; NULL if a name is
 * taken or not valid. `name` must outlive the broker, and `config` may be NULL.
 *
 * All endpoints share two more topics. Responses can be read from Resolver/subscriptions/Resolver.
 * What is sent to Publisher with an EventTypeId goes on to each endpoint, as if that subscribed to
 * every type. */
broker_entity *broker_add_nimbus_endpoint(broker *self, char *name,
                                          const broker_entity_config *config, tg_error *error);

/* Drops what would be stored for the Resolver, for a run in which nobody reads it. */
void broker_drop_nimbus_responses(broker *self, const char *endpoint);

#endif
