#include "uplink/itinerary.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* RabbitMQ opens the virtual host "sales" only if the open frame's hostname is "vhost:sales", and
 * otherwise opens its default one. Other brokers want plain "sales". We must send our open before
 * the broker's open names its product, so we try the plain name first. If the broker turns out to
 * be RabbitMQ, approves() rejects that connection, and we dial again with the prefix. */
#define RABBITMQ_PREFIX "vhost:"

enum {
    /* The most redirects, and redials to add or drop the prefix, in one round. Without a limit, two
     * brokers that redirect to each other would keep us dialling for ever. */
    DETOURS_MAX = 8
};

static tg_itinerary *self_of(tg_amqp_guide *guide)
{
    return TG_CONTAINER_OF(guide, tg_itinerary, guide);
}

static void set_peer(const tg_itinerary *self, const char *peer)
{
    (void)snprintf(self->peer, strlen(self->destination->peer) + 1, "%s", peer);
}

static const char *hostname_for(const tg_itinerary *self)
{
    if (self->virtual_host)
        return self->uses_prefix ? self->prefixed_name : self->virtual_host;
    return *self->followed.hostname ? self->followed.hostname
                                    : self->destination->hosts[self->host].endpoint.host;
}

static void describe(tg_amqp_guide *guide, tg_amqp_conn_config *config)
{
    const tg_itinerary *self = self_of(guide);
    config->hostname = hostname_for(self);
    config->mechanisms = self->destination->mechanisms;
    config->user = self->destination->user;
    config->password = self->destination->password;
    config->confirm_open = self->destination->host_count > 1;
}

static void start_round(tg_itinerary *self)
{
    self->failures = self->detours = 0;
    self->round = (tg_error){0};
}

static bool approves(tg_amqp_guide *guide, const tg_amqp_peer *peer)
{
    tg_itinerary *self = self_of(guide);
    const bool wants_prefix = self->prefixed_name && strcmp(peer->product, "RabbitMQ") == 0;
    self->was_misspelt = self->uses_prefix != wants_prefix;
    self->uses_prefix = wants_prefix;
    self->knows_product = true;
    if (self->was_misspelt)
        return false;
    set_peer(self, self->destination->hosts[self->host].peer);
    start_round(self);
    return true;
}

/* Whether to dial the same host again, with the prefix added or dropped. Besides a rejection by
 * approves(), there is one sign of RabbitMQ: it takes the login and then hangs up without an open,
 * if the user has no access to the default virtual host. */
static bool respell(tg_itinerary *self, const tg_amqp_peer *peer)
{
    if (self->was_misspelt) {
        self->was_misspelt = false;
        return true;
    }
    if (self->prefixed_name && !self->knows_product) {
        self->uses_prefix = !self->uses_prefix && peer->took_login && !peer->has_opened;
        return self->uses_prefix;
    }
    return false;
}

/* Credentials go only to the hosts that the user named. */
static bool follow(tg_itinerary *self, const tg_amqp_redirect *redirect, tg_error *error)
{
    for (size_t i = 0; i < self->destination->host_count; i++) {
        const tg_destination_host *host = &self->destination->hosts[i];
        if (strcasecmp(redirect->host, host->endpoint.host) == 0 &&
            (redirect->port == 0 || redirect->port == host->endpoint.port)) {
            self->host = i;
            self->followed = *redirect;
            return true;
        }
    }
    return tg_fail(error, error->code, "%s; a redirect is followed only to a host that --url lists",
                   error->text);
}

/* Adds a host's failure to the round's error. A refused login on any host sets that error's code,
 * since it is the failure that waiting will not mend. */
static void note_failure(tg_itinerary *self, const char *peer, const tg_error *error)
{
    tg_error *round = &self->round;
    tg_fail(round, round->code == TG_ERROR_CREDENTIALS ? round->code : error->code, "%s%s%s: %s",
            round->text, self->failures > 0 ? "; " : "", peer, error->text);
    self->failures++;
}

static bool has_other_way(tg_amqp_guide *guide, const tg_amqp_peer *peer, bool was_open,
                          tg_error *error)
{
    tg_itinerary *self = self_of(guide);
    const tg_destination *destination = self->destination;
    const size_t tried = self->host;
    if (respell(self, peer) && self->detours++ < DETOURS_MAX)
        return true;
    if (*peer->redirect.host && follow(self, &peer->redirect, error) &&
        self->detours++ < DETOURS_MAX) {
        tg_log_write(self->log, TG_LOG_INFO, "redirected", "%s redirects us to %s",
                     destination->hosts[tried].peer, destination->hosts[self->host].peer);
        return !was_open;
    }
    self->host = (tried + 1) % destination->host_count;
    self->followed = (tg_amqp_redirect){0};
    if (was_open)
        return false;
    note_failure(self, destination->hosts[tried].peer, error);
    if (self->failures < destination->host_count) {
        tg_log_write(self->log, TG_LOG_WARNING, "connect_failed",
                     "Cannot connect to %s: %s. Trying %s", destination->hosts[tried].peer,
                     error->text, destination->hosts[self->host].peer);
        return true;
    }
    if (destination->host_count > 1)
        *error = self->round;
    set_peer(self, destination->peer);
    start_round(self);
    return false;
}

void tg_itinerary_init(tg_itinerary *itinerary, const tg_destination *destination,
                       const char *virtual_host, tg_log *log)
{
    *itinerary = (tg_itinerary){
        .guide = {.describe = describe, .approves = approves, .has_other_way = has_other_way},
        .destination = destination,
        .peer = tg_strdup(destination->peer),
        .log = log,
        .virtual_host = virtual_host,
    };
    if (!virtual_host || tg_bytes_starts_with(tg_bytes_of(virtual_host), RABBITMQ_PREFIX))
        return;
    const size_t prefix_len = strlen(RABBITMQ_PREFIX);
    const bool in_other_case = strncasecmp(virtual_host, RABBITMQ_PREFIX, prefix_len) == 0;
    itinerary->prefixed_name =
        tg_format(RABBITMQ_PREFIX "%s", virtual_host + (in_other_case ? prefix_len : 0));
}

void tg_itinerary_fini(tg_itinerary *itinerary)
{
    free(itinerary->prefixed_name);
    free(itinerary->peer);
}
