/* A row here gives an option its flag, its variable, its name in the library and its help. After a
 * change, renew the manual: `tripgate help markdown > docs/options.md`. */
#include "options/option_table.h"

#define ROW(kind_, name_, member, argument_, ...)                                                  \
    {                                                                                              \
        .kind = TG_OPTION_##kind_, .name = (name_), .offset = offsetof(tg_options, member),        \
        .size = sizeof(((tg_options *)0)->member), .argument = (argument_), .help = __VA_ARGS__    \
    }
#define NUMBER(kind, name, member, argument, initial_, least_, most_, ...)                         \
    ROW(kind, name, member, argument, __VA_ARGS__, .initial = (initial_), .least = (least_),       \
        .most = (most_))

/* Each ends with the help, then any further fields. Numbers give their default, least and most. */
#define HEADING(title)                                                                             \
    {                                                                                              \
        .kind = TG_OPTION_HEADING, .name = (title)                                                 \
    }
#define SWITCH(name, member, ...) ROW(SWITCH, name, member, "", __VA_ARGS__)
#define CHOICE(name, member, words, ...) ROW(CHOICE, name, member, words, __VA_ARGS__)
#define TEXT(name, member, argument, ...) ROW(TEXT, name, member, argument, __VA_ARGS__)
#define LIST(name, member, argument, ...) ROW(LIST, name, member, argument, __VA_ARGS__)
#define COUNT(name, member, ...) NUMBER(COUNT, name, member, "N", __VA_ARGS__)
#define SIZE(name, member, ...) NUMBER(SIZE, name, member, "SIZE", __VA_ARGS__)
#define DURATION(name, member, ...) NUMBER(DURATION, name, member, "DURATION", __VA_ARGS__)
#define DECIMAL(name, member, ...) NUMBER(DECIMAL, name, member, "NUMBER", __VA_ARGS__)

/* A secret whose file is read again as it rotates. */
#define REREAD(member) .secret = true, .file_offset = offsetof(tg_options, member)

#define DERIVED NULL         /* by tg_options_derive_defaults() */
#define BREAKER_DEFAULT NULL /* from tg_breaker_defaults() */

const tg_option tg_option_table[] = {
    HEADING("Routes"),
    TEXT("config", config, "FILE",
         "A YAML file of routes, with these options as keys. Flags and variables override its top "
         "level. SIGHUP reloads it."),
    TEXT("route", route, "NAME", "Use only this route of the file."),

    HEADING("Broker"),
    TEXT("url", broker.url, "URL",
         "The broker: amqp[s]://[USER:PASSWORD@]HOST[:PORT], with more of ,HOST[:PORT] for a "
         "cluster.",
         REREAD(broker.url_file)),
    LIST("source", policy.sources, "ADDRESS",
         "A queue to receive from, TOPIC/subscriptions/SUB on Service Bus, or /queues/NAME on "
         "RabbitMQ. Sources share one breaker. The variable takes commas.",
         .variable_commas = true),
    TEXT("user", broker.user, "NAME", "Overrides the URL's user name."),
    TEXT("password", broker.password, "PASSWORD", "Overrides the URL's password.",
         REREAD(broker.password_file), .exact = true),
    TEXT("virtual-host", broker.virtual_host, "NAME",
         "The virtual host, sent as the AMQP open's hostname."),
    TEXT("connection-string", broker.connection_string, "TEXT",
         "A Service Bus connection string, instead of a URL.",
         REREAD(broker.connection_string_file)),
    TEXT("namespace", broker.namespace_host, "HOST",
         "A Service Bus namespace to sign in to with Microsoft Entra, instead of a URL."),
    TEXT("ca-file", broker.tls.ca_file, "PATH",
         "PEM certificates to trust for the broker, instead of the system's."),
    TEXT("cert-file", broker.tls.cert_file, "PATH",
         "A PEM client certificate and its chain, for the broker."),
    TEXT("key-file", broker.tls.key_file, "PATH",
         "The client certificate's PEM key, if in a separate file."),
    SWITCH("anonymous", broker.anonymous, "Sign in anonymously, not with the client certificate."),
    SWITCH("websocket", broker.websocket, "Carry AMQP over WebSocket."),
    TEXT("proxy", broker.proxy, "URL",
         "An HTTP proxy for the broker: http://[USER:PASSWORD@]HOST[:PORT]. WebSocket and Entra "
         "default to HTTPS_PROXY.",
         REREAD(broker.proxy_file)),
    DURATION("broker-timeout", broker.timeout_ns, "1m", "1ms", "1h",
             "The time limit for one broker operation, such as connecting."),
    DURATION("broker-retry-delay", broker.retry_delay_ns, "800ms", "10ms", "1h",
             "The wait before a failed broker operation is repeated. It doubles, with jitter."),
    DURATION("broker-retry-max-delay", broker.retry_max_delay_ns, DERIVED, "10ms", "1h",
             "The longest such wait. The default is at least --broker-retry-delay."),
    DURATION("idle-timeout", broker.idle_timeout_ns, "1m", "100ms", "1h",
             "Reconnect after this long without a frame or a heartbeat."),
    SIZE("max-frame-size", broker.max_frame_size, "64KiB", "512B", "16MiB",
         "The largest AMQP frame to accept. Messages may span frames."),

    HEADING("Service Bus credentials"),
    CHOICE("credential", broker.entra.kind, "auto|secret|workload|managed|command",
           "How to get Microsoft Entra tokens. Auto uses what is configured; on a virtual machine, "
           "choose managed."),
    TEXT("tenant-id", broker.entra.tenant_id, "ID",
         "The Entra tenant. Defaults to AZURE_TENANT_ID."),
    TEXT("client-id", broker.entra.client_id, "ID",
         "The application or user-assigned managed identity. Defaults to AZURE_CLIENT_ID."),
    TEXT("client-secret", broker.entra.client_secret, "SECRET",
         "The application's secret. Defaults to AZURE_CLIENT_SECRET.",
         REREAD(broker.entra.client_secret_file)),
    TEXT("federated-token-file", broker.entra.federated_token_file, "PATH",
         "The workload identity's token, reread at each exchange. Defaults to "
         "AZURE_FEDERATED_TOKEN_FILE."),
    TEXT("authority-host", broker.entra.authority_host, "URL",
         "Entra's sign-in service. Defaults to AZURE_AUTHORITY_HOST, or "
         "https://login.microsoftonline.com."),
    TEXT("identity-endpoint", broker.entra.identity_endpoint, "URL",
         "The managed identity's token endpoint. Defaults to IDENTITY_ENDPOINT, or the virtual "
         "machine's metadata service."),
    TEXT("identity-header", broker.entra.identity_header, "SECRET",
         "The identity endpoint's secret on App Service and Container Apps. Defaults to "
         "IDENTITY_HEADER.",
         REREAD(broker.entra.identity_header_file)),
    TEXT("token-command", broker.entra.token_command, "COMMAND",
         "A shell command that prints a token, bare or as the Azure CLI's JSON.",
         REREAD(broker.entra.token_command_file)),
    DURATION("token-timeout", broker.entra.timeout_ns, "30s", "10ms", "10m",
             "The time limit for getting an Entra token."),
    DURATION("sas-lifetime", broker.sas_lifetime_ns, "1h", "2s", "1d",
             "The lifetime of tokens signed with a connection string's key."),

    HEADING("Handler"),
    TEXT(
        "handler", handler.spec, "HANDLER",
        "What handles each message: http[s]://HOST[:PORT][/PATH], unix:PATH[:/URL], exec:COMMAND "
        "(a process per message), worker:COMMAND (long-lived processes), or accept (completes "
        "everything, for benchmarks).",
        REREAD(handler.spec_file),
        .advice =
            "a route has one handler, for all its sources; list several routes in a --config file"),
    COUNT("concurrency", concurrency, "8", "1", "65536",
          "Calls in progress at once, per route; with --sessions, open sessions. Auto adapts to "
          "the service's capacity.",
          .word = "auto"),
    COUNT("max-concurrency", policy.max_concurrency, "1024", "1", "65536",
          "The ceiling for --concurrency auto."),
    DECIMAL("rate", policy.rate, "off", "0.0001", "10000000",
            "The most calls a second, per route, evenly spaced. Retries and probes count, and a "
            "batch is one call. Off is unlimited.",
            .word = "off"),
    COUNT("workers", handler.workers, "auto", "1", "1024",
          "Processes of a worker: handler, which share --concurrency. Auto is 8, but at most "
          "--concurrency and at least --cores.",
          .word = "auto"),
    COUNT("batch", policy.batch, "1", "1", "10000",
          "The most messages in one call to an HTTP or worker: handler."),
    DURATION("batch-wait", policy.batch_wait_ns, "5ms", "0", "1m",
             "How long a message may wait for its batch to fill."),
    SIZE("batch-bytes", policy.batch_bytes, "1MiB", "1KiB", "1GiB",
         "The largest batch. A message above this size is sent alone."),
    DURATION("handler-timeout", policy.handler_timeout_ns, "45s", "1ms", "1d",
             "The time limit for one call. A timeout counts as a retry verdict."),
    DURATION("handler-total-timeout", policy.handler_total_timeout_ns, DERIVED, "1ms", "1d",
             "The time limit for a call and its --call-retries. The default is at least "
             "--handler-timeout."),
    COUNT("call-retries", policy.call_retries, "0", "0", "100",
          "How often to repeat a failed call, keeping its slot, before the attempt fails."),
    DURATION("call-retry-delay", policy.call_retry_delay_ns, "1s", "0", "1h",
             "The wait before the first of --call-retries. It doubles, with jitter."),
    DURATION("call-retry-max-delay", policy.call_retry_max_delay_ns, DERIVED, "0", "1h",
             "The longest such wait, unless the handler asks for more. The default is at least "
             "--call-retry-delay."),
    LIST("handler-header", handler.headers, "'NAME: VALUE'", "A header to add to each request.",
         REREAD(handler.header_files)),
    TEXT("handler-token-command", handler.token_command, "COMMAND",
         "A shell command that prints a bearer token for the handler and the health URL, bare or "
         "as the Azure CLI's JSON.",
         REREAD(handler.token_command_file)),
    TEXT("handler-scope", handler.scope, "SCOPE",
         "Get the handler's bearer token from Microsoft Entra for this scope, such as "
         "api://orders/.default."),
    CHOICE("protocol", handler.protocol, "plain|json|cloudevents|dapr",
           "The format of HTTP calls. Plain posts the body unchanged; json posts an array of "
           "messages, and replaces plain with --batch."),
    TEXT("dapr-consumer-id", dapr_consumer_id, "NAME",
         "Without --source, read each topic of a Dapr app from TOPIC/subscriptions/NAME, or with "
         "--url from the queue NAME-TOPIC. By default, from the queue TOPIC."),
    TEXT(
        "dapr-listen", dapr_listen, "HOST:PORT|off",
        "Where to answer a Dapr app's check for its sidecar. Defaults to 127.0.0.1:3500, if free."),
    SWITCH("json-bodies", handler.json_bodies,
           "In a batch's array, give a body that is JSON as body_json, not as a string, which "
           "saves the handler parsing it twice."),
    SWITCH("dapr-raw-payload", handler.dapr_raw_payload,
           "Give a Dapr app every body as binary data, like rawPayload."),
    LIST("fields", handler.fields, "all|none|NAME",
         "The message's fields to pass to the handler, such as id,session_id; by default, all. "
         "Each costs the handler time to parse.",
         .commas = true),
    LIST("properties", handler.properties, "all|none|NAME",
         "The application properties to pass to the handler, in any letter case; by default, all. "
         "A large one can exceed a server's header limit.",
         .commas = true),
    CHOICE("http-version", handler.http_version, "auto|1.1|2",
           "The handler's HTTP version. Auto is 1.1, or 2 over TLS if offered."),
    LIST("verdict", handler.verdicts, "STATUS=VERDICT",
         "Override the verdict for an HTTP status or exit code: 404=dead-letter, 5xx=unavailable, "
         "2=discard.",
         .commas = true),
    TEXT("handler-ca-file", handler.tls.ca_file, "PATH",
         "PEM certificates to trust for the handler, instead of the system's."),
    TEXT("handler-cert-file", handler.tls.cert_file, "PATH",
         "A PEM client certificate and its chain, for the handler."),
    TEXT("handler-key-file", handler.tls.key_file, "PATH",
         "The client certificate's PEM key, if in a separate file."),
    TEXT("health-url", policy.health_url, "URL",
         "Receive nothing until a GET of this http[s]: or unix: URL answers 2xx. It also replaces "
         "messages as the circuit's probe.",
         .secret = true),
    DURATION("health-timeout", policy.health_timeout_ns, "5s", "1ms", "1h",
             "The time limit for a health check."),
    SWITCH("unwrap-data-contract", policy.unwrap_data_contract,
           "Unwrap a string or byte array from .NET's DataContract binary XML before calling the "
           "handler."),
    TEXT("event-type-property", policy.event_type_property, "NAME",
         "The application property that holds a message's event type.", .initial = "EventTypeId"),

    HEADING("Delivery"),
    COUNT("prefetch", policy.prefetch, "0", "0", "1000000",
          "Messages to fetch beyond the free handler slots, per route. Defaults to auto with "
          "--concurrency auto.",
          .word = "auto", .word_value = TG_PREFETCH_AUTO),
    SIZE("max-buffer", policy.max_buffer, "256MiB", "1KiB", "1024GiB",
         "Memory for a route's messages, up to half of it in reserve for unexpectedly large ones. "
         "Receiving pauses when the rest is full."),
    SIZE("max-message-size", policy.max_message_size, "128MiB", "256B", "1GiB",
         "A larger message is rejected where that cannot lose it. Otherwise it stays on the "
         "broker, and its source stops."),
    COUNT("max-attempts", policy.max_attempts, "5", "1", "1000000",
          "Dead-letter a message after this many failures of its own. Failures during an outage do "
          "not count."),
    LIST("kind-property", policy.kind_properties, "NAME",
         "An application property, such as a tenant, whose values can have separate outages. With "
         "the source and event type, it makes a message's kind.",
         .commas = true),
    DECIMAL("poison-percent", policy.poison_percent, "1", "0", "100",
            "The largest share of a kind's messages to treat as poison. More failures than that "
            "are an outage, and use no attempts."),
    DURATION(
        "partial-outage-limit", policy.partial_outage_limit_ns, "1d", "1ms", "365d",
        "Dead-letter a message that has got retry verdicts for this long while others succeed.",
        .word = "off"),
    DURATION("retry-delay", policy.retry_delay_ns, "2s", "1ms", "7d",
             "The wait before a message's second attempt. It doubles, with jitter."),
    DURATION("retry-max-delay", policy.retry_max_delay_ns, "1m", "1ms", "7d",
             "The longest wait between attempts."),
    TEXT("retry-queue", policy.retry_queue, "QUEUE",
         "A queue for retry copies, when a source such as a subscription cannot take them. It is "
         "also received from."),
    SWITCH("retry-hold", policy.retry_hold,
           "Keep failed messages locked in memory instead of sending retry copies."),
    DURATION("give-up-after", policy.give_up_after_ns, "off", "1ms", "365d",
             "Dead-letter a message that still fails after this long, even in an outage.",
             .word = "off"),
    DURATION("throttle-max", policy.throttle_max_ns, "1m", "1ms", "1d",
             "The longest Retry-After to honour."),
    TEXT("dead-letter-address", policy.dead_letter_address, "ADDRESS",
         "Not for Service Bus: send dead letters to this address."),
    CHOICE("dead-letter", policy.dead_letter_reject, "|reject",
           "Not for Service Bus: reject dead letters. The broker may drop them, as RabbitMQ does "
           "without a dead-letter exchange."),
    SWITCH("reply", policy.replies,
           "Send the handler's reply to the message's reply-to address before completing it."),
    TEXT("publish-to", policy.publish_to, "ADDRESS",
         "Send the handler's reply here before completing the message. With --reply, only if it "
         "has no reply-to."),
    DURATION("stop-timeout", policy.stop_timeout_ns, "30s", "0", "1d",
             "How long running calls may take to finish at shutdown."),

    HEADING("Circuit breaker"),
    CHOICE("breaker", policy.breaker_mode, "on|off|observe",
           "Observe reports the circuit's state but never stops receiving."),
    TEXT("endpoint", endpoint, "NAME",
         "The breaker's name in logs and events. Defaults to the first source."),
    COUNT("breaker-min-throughput", breaker.min_throughput, BREAKER_DEFAULT, "1", "1000000000",
          "The fewest calls in the window for a percentage to open the circuit."),
    DECIMAL("breaker-failure-percent", breaker.failure_percent, BREAKER_DEFAULT, "0.001", "100",
            "The share of failures in the window that opens the circuit."),
    DURATION("breaker-window", breaker.window_ns, BREAKER_DEFAULT, "1ms", "1d",
             "The sliding window in which calls are counted."),
    DURATION("breaker-break", breaker.break_ns, BREAKER_DEFAULT, "1ms", "1d",
             "How long the circuit stays open before a probe, once --breaker-first-break has "
             "doubled up to it."),
    DURATION("breaker-first-break", breaker.first_break_ns, "1s", "1ms", "1d",
             "How long the circuit stays open at first. Each failed probe doubles it.",
             .word = "off"),
    COUNT("breaker-probes", breaker.probes, BREAKER_DEFAULT, "1", "1000000",
          "Successful probes in a row that close the circuit."),
    COUNT("breaker-consecutive", breaker.consecutive, BREAKER_DEFAULT, "1", "1024",
          "Open the circuit when this many different messages fail in a row.", .zero_is_off = true,
          .word = "off"),
    SWITCH("breaker-count-permanent", breaker.count_permanent,
           "Count dead-letter verdicts as failures."),
    LIST("breaker-exclude", policy.breaker_exclude, "KIND",
         "A kind of failure, as logged, that the breaker ignores.", .commas = true),
    DECIMAL(
        "breaker-jitter", breaker.break_jitter, BREAKER_DEFAULT, "0", "1",
        "Lengthen each break at random by up to this fraction, to spread out a fleet's probes."),
    DECIMAL("breaker-break-factor", breaker.break_factor, BREAKER_DEFAULT, "1", "100",
            "Multiply the break by this after each failed probe."),
    DURATION("breaker-break-max", breaker.break_max_ns, BREAKER_DEFAULT, "1ms", "1d",
             "The ceiling for --breaker-break-factor.", .word = "off"),
    DURATION("breaker-slow", breaker.slow_ns, BREAKER_DEFAULT, "1us", "1d",
             "Count calls longer than this as slow.", .word = "off"),
    DECIMAL("breaker-slow-percent", breaker.slow_percent, BREAKER_DEFAULT, "0.001", "100",
            "The share of slow calls in the window that opens the circuit."),
    SWITCH("breaker-trip-on-success", breaker.trip_on_success,
           "Check the thresholds after successes too, not only after failures."),

    HEADING("Service Bus"),
    SWITCH("sessions", policy.sessions, "Receive sessions, one message at a time in each."),
    LIST("session", policy.session_ids, "ID", "Receive this session, not the next available.",
         .exact = true),
    DURATION("session-idle", policy.session_idle_ns, "30s", "1ms", "1d",
             "Release a session that has been empty this long."),
    COUNT("session-turn", policy.session_turn, "1000", "1", "1000000000",
          "Messages after which a session gives way to a waiting one."),
    DURATION("lock-renewal-max", policy.lock_renewal_max_ns, DERIVED, "0", "1d",
             "How long to renew a message's lock while its handler runs. The default is at least "
             "the handler's timeouts."),
    DURATION("link-silence", policy.link_silence_ns, "5m", "100ms", "1d",
             "Reattach a link that has received nothing for this long."),

    HEADING("Inbox"),
    TEXT("inbox", inbox.location, "STORE",
         "Skip duplicates by storing the ids of handled messages: sqlite:PATH on one host, or "
         "postgresql://[USER[:PASSWORD]@]HOST[:PORT]/DATABASE.",
         REREAD(inbox.location_file)),
    DURATION("inbox-retention", inbox.retention_ns, "7d", "1s", "3650d",
             "How long an id is remembered."),
    TEXT("inbox-scope", inbox.scope, "NAME",
         "Receivers with the same scope and source share ids. Defaults to the broker's host name "
         "and virtual host."),

    HEADING("NimBus"),
    TEXT("nimbus-endpoint", policy.nimbus_endpoint, "NAME",
         "Be the subscriber of this NimBus endpoint, instead of receiving from a --source."),
    LIST("nimbus-event-type", policy.nimbus_event_types, "TYPE",
         "An event type that the handler takes. If any is given, the others are answered as "
         "unsupported.",
         .commas = true),
    LIST("nimbus-retry", policy.nimbus_retries, "RULE",
         "A retry policy, as in type=PermitFiled,retries=3,delay=1m,backoff=linear. It may also "
         "give error, max-delay and jitter."),

    HEADING("Cores and I/O"),
    COUNT("cores", cores, "auto", "1", "1024",
          "Threads, each pinned to a CPU; at most --concurrency. Auto follows the CPUs, the "
          "cgroup's quota and --concurrency.",
          .word = "auto"),
    ROW(CPUS, "cpus", cpus, "LIST", "The CPUs to pin threads to, such as 0-3,8."),
    CHOICE("io", loop.backend, "auto|uring|epoll",
           "Auto uses io_uring, or epoll where io_uring is blocked."),
    SWITCH("sqpoll", loop.sqpoll,
           "Poll io_uring from a kernel thread: fewer system calls, more CPU."),
    DURATION("busy-poll", loop.busy_poll_ns, "off", "1us", "1h",
             "How long an idle thread spins before it sleeps.", .zero_is_off = true, .word = "off"),
    DURATION("coalesce", policy.coalesce_ns, "200us", "20us", "10ms",
             "How long a thread may let a fast stream gather, to wake less often. Only on io_uring "
             "with an inline handler.",
             .zero_is_off = true, .word = "off"),
    COUNT("ring-size", loop.ring_entries, "auto", "8", "32768",
          "Submission ring entries per thread.", .word = "auto"),
    COUNT("recv-buffers", loop.buffer_count, "auto", "2", "32768", "Receive buffers per thread.",
          .word = "auto"),
    SIZE("recv-buffer-size", loop.buffer_size, "auto", "512B", "16MiB",
         "The size of one receive buffer.", .word = "auto"),
    COUNT("io-batch", loop.batch, "auto", "1", "32768",
          "Completions that a thread handles before it runs timers and sends.", .word = "auto"),

    HEADING("Operations"),
    TEXT("metrics", metrics, "HOST:PORT",
         "Serve /metrics, /healthz and /readyz here. Without a host, on every IPv4 interface."),
    TEXT("control", control, "PATH",
         "The Unix socket for status, pause and the other operator's commands. Only the receiver's "
         "user and root can use it."),
    LIST("notify", notify.urls[TG_NOTICE_JSON], "URL",
         "A webhook to notify, with JSON in NimBus's format.", .secret = true),
    LIST("notify-slack", notify.urls[TG_NOTICE_SLACK], "URL", "A Slack incoming webhook to notify.",
         .secret = true),
    LIST("notify-teams", notify.urls[TG_NOTICE_TEAMS], "URL",
         "A Microsoft Teams workflow's webhook to notify.", .secret = true),
    SWITCH("notify-circuit", notify.circuit,
           "Notify when the circuit opens or closes. On by default.", .initial = "on"),
    SWITCH("notify-dead-letters", notify.dead_letters, "Notify of dead letters too."),
    DURATION("notify-kept-after", notify.kept_after_ns, "10m", "1ms", "7d",
             "Notify when a failing message has been kept this long, and again when none is left.",
             .word = "off"),
    DURATION("notify-repeat", notify.repeat_ns, "5m", "0", "1d",
             "The least time between identical notifications."),
    TEXT("notify-proxy", notify.proxy, "URL",
         "An HTTP proxy for webhooks: http://[USER:PASSWORD@]HOST[:PORT]. Defaults to HTTPS_PROXY.",
         .secret = true),
    TEXT("notify-ca-file", notify.ca_file, "PATH",
         "PEM certificates to trust for webhooks, instead of the system's."),

    HEADING("Log"),
    CHOICE("log-level", log_level, "debug|info|warning|error", "The least severe level to log.",
           .initial = "info"),
    CHOICE("log-format", log_format, "auto|text|json",
           "The log goes to standard error. Auto is text on a terminal, coloured unless NO_COLOR "
           "is set, and JSON lines elsewhere."),
};

const size_t tg_option_table_size = TG_COUNT_OF(tg_option_table);
_Static_assert(TG_COUNT_OF(tg_option_table) <= TG_OPTIONS_MAX, "raise TG_OPTIONS_MAX");
