/* The way to the broker and its entities, one step at a time. A receiver is attached but gets no
 * credit, and none asks for a session, so no message is locked. */
#include "client/core.h"
#include "io/address.h"
#include "io/proxy_environment.h"
#include "nimbus/nimbus.h"
#include "options/policy_check.h"
#include "servicebus/wire.h"
#include "uplink/destination.h"

#include <stdlib.h>

typedef struct checker {
    tg_client *client;
    const tg_policy *policy;
    tg_destination route;
    const tg_destination_host *host; /* the one being tried */
    tg_finding_fn report;
    void *context;
    bool credentials_known;
    tg_error failure; /* the first; its code is 0 until then */
} checker;

static void tell(const checker *self, tg_check_status status, const char *step, const char *subject,
                 const char *text, const char *advice)
{
    self->report(&(tg_finding){step, status, subject, text, advice}, self->context);
}

static bool pass(const checker *self, const char *step, const char *subject, const char *text)
{
    tell(self, TG_CHECK_OK, step, subject, text, NULL);
    return true;
}

static bool fail(checker *self, const char *step, const char *subject, const tg_error *error,
                 const char *advice)
{
    if (self->failure.code == 0)
        tg_fail(&self->failure, error->code, "%s: %s: %s", step, subject, error->text);
    tell(self, TG_CHECK_FAILED, step, subject, error->text, advice);
    return false;
}

static bool check_dns(checker *self)
{
    const tg_endpoint *endpoint = &self->host->endpoint;
    const char *host = endpoint->proxy_host ? endpoint->proxy_host : endpoint->host;
    tg_addresses addresses;
    tg_error error;
    if (tg_addresses_parse(&addresses, host, endpoint->port))
        return pass(self, "dns", host, "is an address, and needs no lookup");
    if (tg_addresses_resolve(&addresses, host, endpoint->port, &error))
        return pass(self, "dns", host, "resolves");
    return fail(self, "dns", host, &error,
                "check the name's spelling and this machine's DNS; a private endpoint needs its "
                "private DNS zone");
}

typedef struct dialling {
    tg_client *client;
    tg_stream *stream;
    bool connected;
    tg_error *error;
} dialling;

static void on_connected(void *context)
{
    dialling *self = context;
    self->connected = true;
    tg_client_wake(self->client);
}

static void on_data(void *context, tg_bytes bytes)
{
    (void)context;
    (void)bytes;
}

static void on_closed(void *context, const tg_error *error)
{
    dialling *self = context;
    self->stream = NULL;
    if (error)
        *self->error = *error;
    tg_client_wake(self->client);
}

/* Connects, with or without TLS, and hangs up. */
static bool dial(const checker *self, tg_tls *tls, tg_error *error)
{
    static const tg_stream_events events = {
        .connected = on_connected, .data = on_data, .closed = on_closed};
    tg_client *client = self->client;
    tg_endpoint endpoint = self->host->endpoint;
    endpoint.tls = tls;
    endpoint.websocket_path = endpoint.websocket_protocol = NULL;
    tg_fail(error, TG_ERROR_TIMEOUT, "no answer within --broker-timeout");
    const uint64_t deadline_ns =
        tg_sched_refresh(client->sched) + client->options->broker.timeout_ns;
    dialling attempt = {.client = client, .error = error};
    attempt.stream = tg_stream_dial(client->loop, &endpoint, &events, &attempt);
    while (attempt.stream && !attempt.connected && client->sched->now_ns < deadline_ns)
        tg_client_run(client, deadline_ns);
    if (attempt.stream)
        tg_stream_close(attempt.stream);
    return attempt.connected;
}

static bool check_tcp(checker *self)
{
    const char *advice = "check the port, that the broker runs, and firewalls on the way";
    if (self->host->endpoint.proxy_host)
        advice = "check --proxy or HTTPS_PROXY, and that it lets connections to this port through";
    else if (self->client->service_bus && !self->host->endpoint.websocket_path)
        advice = "check firewalls on the way; if only port 443 is open, add --websocket";
    tg_error error;
    return dial(self, NULL, &error) ? pass(self, "tcp", self->host->peer, "takes connections")
                                    : fail(self, "tcp", self->host->peer, &error, advice);
}

/* `lost` is why the real connection failed, if it did. A refused client certificate shows only
 * there, after the handshake. */
static bool check_tls(checker *self, const tg_error *lost)
{
    const tg_endpoint *endpoint = &self->host->endpoint;
    const char *peer = self->host->peer;
    if (!endpoint->tls) {
        const bool local = tg_host_is_loopback(endpoint->host);
        tell(self, local ? TG_CHECK_SKIPPED : TG_CHECK_WARNING, "tls", peer, "is not used",
             local ? NULL : "credentials and messages cross the network in clear: use amqps://");
        return true;
    }
    tg_error error = *lost;
    if (lost->code == 0 || (lost->code != TG_ERROR_TLS && dial(self, endpoint->tls, &error)))
        return pass(self, "tls", peer, "has a trusted certificate for this name");
    return fail(
        self, "tls", peer, &error,
        "check that the port speaks TLS and that the host is the name in its certificate; "
        "--ca-file trusts a private authority, and --cert-file shows a certificate of ours");
}

static void check_proxy(const checker *self)
{
    const tg_endpoint *endpoint = &self->host->endpoint;
    if (endpoint->proxy_host)
        pass(self, "proxy", endpoint->proxy_host,
             self->client->options->broker.proxy ? "is given by --proxy"
                                                 : "is given by HTTPS_PROXY");
    else if (tg_https_proxy_for(endpoint->host))
        tell(self, TG_CHECK_SKIPPED, "proxy", self->host->peer,
             "HTTPS_PROXY is set, but applies only to WebSocket with TLS",
             "to go through it, add --websocket, or give it as --proxy");
}

/* True if any of them can be reached. */
static bool check_hosts(checker *self)
{
    static const tg_error untried = {TG_ERROR_NETWORK, ""};
    bool reached = false;
    for (size_t i = 0; i < self->route.host_count; i++) {
        self->host = &self->route.hosts[i];
        check_proxy(self);
        reached |= check_dns(self) && check_tcp(self) &&
                   (self->route.host_count == 1 || check_tls(self, &untried));
    }
    return reached;
}

static bool check_connection(checker *self)
{
    tg_client *client = self->client;
    const char *peer = self->route.peer;
    const bool connected = tg_client_connect(client, NULL);
    const tg_error lost = client->lost;
    if (self->route.host_count == 1 && !check_tls(self, &lost))
        return false;
    const bool denied = lost.code == TG_ERROR_CREDENTIALS || lost.code == TG_ERROR_RIGHTS;
    if (!connected && !denied)
        return fail(self, "amqp", peer, &lost,
                    "check that this port speaks AMQP 1.0, with TLS (amqps://) or without "
                    "(amqp://), and any --virtual-host");
    pass(self, "amqp", peer, "speaks AMQP 1.0");
    if (!connected)
        return fail(self, "credentials", peer, &lost,
                    "check the user and the password, and that the user may use this virtual host");
    self->credentials_known = !client->service_bus;
    return client->service_bus || pass(self, "credentials", peer, "takes the login");
}

static bool fail_missing(checker *self, const char *address, const tg_error *error)
{
    if (!self->client->service_bus)
        return fail(self, "entity", address, error,
                    "create it, or check the address: RabbitMQ takes /queues/NAME");
    tg_error brief; /* the error's own text would repeat the advice */
    tg_fail(&brief, TG_ERROR_NOT_FOUND, "does not exist in %s", self->route.peer);
    return fail(self, "entity", address, &brief,
                "create it, or check the name: a subscription is TOPIC/subscriptions/NAME");
}

/* Reports a refusal under the step that it is about. `right` is "listen" or "send". */
static bool fail_entity(checker *self, const char *address, const char *right,
                        const tg_error *error)
{
    const bool service_bus = self->client->service_bus;
    switch (error->code) {
    case TG_ERROR_NOT_FOUND:
        return fail_missing(self, address, error);
    case TG_ERROR_DISABLED:
        return fail(self, "enabled", address, error, "set the entity's status to Active");
    case TG_ERROR_RIGHTS:
        return fail(self, right, address, error,
                    !service_bus ? "grant the user access to it"
                    : strcmp(right, "send") == 0
                        ? "grant the Send right, or the role Azure Service Bus Data Sender"
                        : "grant the Listen right, or the role Azure Service Bus Data Receiver");
    case TG_ERROR_NOT_ALLOWED:
        return fail(self, "entity", address, error,
                    service_bus ? "name a queue or a subscription: a topic, or an entity that "
                                  "forwards, cannot be received from"
                                : "name a queue or a durable subscription");
    default:
        return fail(self, "entity", address, error, "try again, and look at the broker's log");
    }
}

/* Service Bus judges credentials by the token for each entity. */
static bool check_token(checker *self, const char *address)
{
    tg_error error = {0};
    const bool taken = tg_client_authorize(self->client, address, &error) != NULL;
    if (!taken && error.code != TG_ERROR_RIGHTS && error.code != TG_ERROR_NOT_FOUND &&
        error.code != TG_ERROR_DISABLED)
        return fail(self, "credentials", address, &error,
                    "check the connection string or the Entra identity");
    if (!self->credentials_known && error.code != TG_ERROR_NOT_FOUND)
        self->credentials_known = pass(self, "credentials", self->route.peer, "takes our token");
    return taken || fail_entity(self, address, "listen", &error);
}

static bool check_sessions(checker *self, const char *address, bool required, bool wanted)
{
    if (required == wanted)
        return pass(self, "sessions", address, required ? "requires sessions" : "has no sessions");
    tg_error error;
    tg_fail(&error, TG_ERROR_NOT_ALLOWED, "%s",
            required ? "requires sessions" : "has no sessions, but they are asked for");
    return fail(self, "sessions", address, &error,
                self->policy->nimbus_endpoint ? "apply NimBus's topology again"
                : required                    ? "add --sessions"
                                              : "leave out --sessions and --session");
}

static void check_retry_copies(checker *self, const char *address)
{
    const tg_policy *policy = self->policy;
    if (policy->retry_queue && !tg_bytes_is_nocase(tg_bytes_of(address), policy->retry_queue))
        return; /* that queue is a source too */
    tg_error error;
    if (policy->sessions || policy->retry_hold || tg_sb_is_subscription(address) ||
        tg_sb_is_dead_letter_queue(address))
        tell(self, TG_CHECK_SKIPPED, "send", address, "retries wait under their lock", NULL);
    else if (tg_client_probe(self->client, address, false, &error))
        pass(self, "send", address, "takes retry copies");
    else
        tell(self, TG_CHECK_WARNING, "send", address, error.text,
             "retries will wait under their lock; for scheduled copies, grant the Send right or "
             "the role Azure Service Bus Data Sender, and let the entity take sends");
}

static void check_source(checker *self, const char *address, bool with_sessions)
{
    const bool service_bus = self->client->service_bus;
    if (service_bus && !check_token(self, address))
        return;
    tg_error error;
    const bool attached = tg_client_probe(self->client, address, true, &error);
    if (!attached && !(service_bus && tg_client_wants_sessions(&error))) {
        fail_entity(self, address, "listen", &error);
        return;
    }
    if (tg_dialect_of(self->client->amqp)->creates_queues)
        tell(self, TG_CHECK_WARNING, "entity", address, "exists, or has just been created",
             "this broker creates a missing queue unless it is set not to: check the spelling");
    else
        pass(self, "entity", address, "exists");
    if (service_bus)
        pass(self, "enabled", address, "is not disabled");
    pass(self, "listen", address, "may be received from");
    if (service_bus && check_sessions(self, address, !attached, with_sessions) &&
        !self->policy->nimbus_endpoint)
        check_retry_copies(self, address);
}

static void check_target(checker *self, const char *address, const char *finding)
{
    tg_error error;
    if (tg_client_probe(self->client, address, false, &error))
        pass(self, "send", address, finding);
    else
        fail_entity(self, address, "send", &error);
}

static void check_nimbus_topology(checker *self)
{
    char *parked = tg_nimbus_subscription(self->policy, TG_NIMBUS_PARKED);
    char *requests = tg_nimbus_subscription(self->policy, TG_NIMBUS_DRAIN_REQUESTS);
    check_source(self, parked, true);
    check_source(self, requests, false);
    check_target(self, self->policy->nimbus_endpoint, "takes responses, retries and parked events");
    free(parked);
    free(requests);
}

static void check_assumptions(checker *self, const char *queue)
{
    tg_error error;
    if (!tg_client_broker(self->client)->has_locks)
        tell(self, TG_CHECK_SKIPPED, "assumptions", queue, "they are all about Service Bus", NULL);
    else if (!tg_client_test_assumptions(self->client, queue, self->report, self->context, &error))
        fail(self, "assumptions", queue, &error,
             "give an empty queue without sessions that nobody else uses, with the Send and Listen "
             "rights");
}

static void check_entities(checker *self, const char *scratch_queue)
{
    const tg_policy *policy = self->policy;
    for (size_t i = 0; i < policy->sources.count; i++)
        check_source(self, policy->sources.items[i], policy->sessions);
    if (policy->nimbus_endpoint)
        check_nimbus_topology(self);
    if (policy->dead_letter_address)
        check_target(self, policy->dead_letter_address, "takes dead letters");
    if (policy->publish_to)
        check_target(self, policy->publish_to, "takes replies");
    if (scratch_queue)
        check_assumptions(self, scratch_queue);
    else if (policy->sources.count == 0)
        tell(self, TG_CHECK_SKIPPED, self->credentials_known ? "entity" : "credentials",
             self->route.peer, "there is no entity to try", "give --source");
}

bool tg_client_check(tg_client *client, const char *scratch_queue, tg_finding_fn report,
                     void *context, tg_error *error)
{
    tg_policy *policy = &client->options->policy;
    const bool has_source =
        policy->sources.count > 0 || policy->nimbus_endpoint || tg_dialer_entity(client->dialer);
    if (has_source && !tg_policy_resolve(policy, client->dialer, error))
        return false;
    checker self = {.client = client, .policy = policy, .report = report, .context = context};
    if (tg_destination_init(&self.route, &client->options->broker, &self.failure) &&
        check_hosts(&self) && check_connection(&self))
        check_entities(&self, scratch_queue);
    tg_destination_fini(&self.route);
    return self.failure.code == 0 || tg_fail(error, self.failure.code, "%s", self.failure.text);
}
