/* A row here gives a command a flag and its help. After a change, renew the manual:
 * `tripgate help markdown > docs/options.md`. */
#include "flags.h"

#include <stdio.h>
#include <string.h>

/* Ends with the help, and then any further fields. */
#define FLAG(name_, scopes_, kind_, member, argument_, ...)                                        \
    {                                                                                              \
        .name = (name_), .scopes = (scopes_), .kind = CLI_FLAG_##kind_,                            \
        .offset = offsetof(cli_request, member), .argument = (argument_), .help = __VA_ARGS__      \
    }

const cli_flag cli_flags[] = {
    FLAG("assumptions", CLI_CHECK, NAME, assumptions, "QUEUE",
         "Also test tripgate's assumptions about Service Bus, with a few messages on this empty "
         "scratch queue."),
    FLAG("offline", CLI_CHECK, SWITCH, offline, "",
         "Only validate the options and the file, without connecting."),

    FLAG("to", CLI_SEND, NAME, to, "ADDRESS", "The queue or topic, if not the source."),
    FLAG("body", CLI_SEND, TEXT, body, "TEXT", "The body, instead of standard input."),
    FLAG("file", CLI_SEND, NAME, file, "PATH",
         "Read the body from this file; - is standard input."),
    FLAG("lines", CLI_SEND, SWITCH, lines, "",
         "Send each non-blank line of UTF-8 text as a message."),
    FLAG("count", CLI_SEND, COUNT, count, "N", "Send each message this many times.",
         .initial = "1"),
    FLAG("id", CLI_SEND, NAME, selection.id, "ID",
         "The message id, instead of a random one. With --lines or --count: ID-1, ID-2 and so on."),
    FLAG("session", CLI_SEND, TEXT, selection.session_id, "ID", "The session id."),
    FLAG("subject", CLI_SEND, TEXT, subject, "TEXT", "The subject."),
    FLAG("content-type", CLI_SEND, NAME, content_type, "TYPE", "The content type."),
    FLAG("correlation-id", CLI_SEND, TEXT, correlation_id, "ID", "The correlation id."),
    FLAG("addressee", CLI_SEND, TEXT, addressee, "TEXT",
         "The message's own `to` field, which does not route it."),
    FLAG("reply-to", CLI_SEND, NAME, reply_to, "ADDRESS", "Where a reply should go."),
    FLAG("reply-session", CLI_SEND, TEXT, reply_session_id, "ID", "The session of a reply."),
    FLAG("partition-key", CLI_SEND, TEXT, partition_key, "TEXT", "Service Bus's partition key."),
    FLAG("type", CLI_SEND, TEXT, type, "TEXT", "RabbitMQ's message type."),
    FLAG("ttl", CLI_SEND, DURATION, ttl_ns, "DURATION", "The time to live, up to 49d."),
    FLAG("property", CLI_SEND, PROPERTY, properties, "NAME=VALUE",
         "An application property, whose value is a string."),
    FLAG("delay", CLI_SEND, DURATION, delay_ns, "DURATION",
         "Schedule each message this far ahead, on Service Bus.", .takes_zero = true),

    FLAG("to", CLI_REPLAY, NAME, to, "QUEUE",
         "Send to this queue instead of the source. A topic is refused."),
    FLAG("repair", CLI_REPLAY, NAME, repair, "COMMAND",
         "Pass each body through this shell command, and replay what it prints. If it fails, the "
         "dead letter stays as it is."),
    FLAG("reason", CLI_DLQ, TEXT, selection.reason, "REASON",
         "Only those dead-lettered for this reason, in any letter case; '' for none."),
    FLAG("assume-source", CLI_DLQ, SWITCH, selection.assume_source, "",
         "Treat messages in --dead-letter-address that name no origin as the source's."),
    FLAG("id", CLI_READERS, NAME, selection.id, "ID",
         "Only those that have this id, or were first sent with it."),
    FLAG("session", CLI_READERS, TEXT, selection.session_id, "ID", "Only those of this session."),
    FLAG("property", CLI_READERS, PROPERTY, properties, "NAME=VALUE",
         "Only those with this application property."),
    FLAG("older-than", CLI_READERS, DURATION, selection.older_than_ns, "DURATION",
         "Only those enqueued at least this long ago.", .takes_zero = true),
    FLAG("newer-than", CLI_READERS, DURATION, selection.newer_than_ns, "DURATION",
         "Only those enqueued at most this long ago."),
    FLAG("from-sequence", CLI_READERS, COUNT, selection.from_sequence, "N",
         "Only those with this sequence number or a higher one.", .takes_zero = true),
    FLAG("to-sequence", CLI_READERS, COUNT, selection.to_sequence, "N",
         "Only those with this sequence number or a lower one."),
    FLAG("limit", CLI_PEEK, COUNT, selection.limit, "N", "Only the first N matches.",
         .initial = "10"),
    FLAG("limit", CLI_DLQ, COUNT, selection.limit, "N", "Only the first N matches."),
    FLAG("messages", CLI_LIST, SWITCH, messages, "", "Show the messages instead of their counts."),
    FLAG("rate", CLI_SWEEPS, COUNT, rate, "N", "At most this many messages a second."),
    FLAG("dry-run", CLI_SWEEPS, SWITCH, dry_run, "", "Count what matches, and change nothing."),
    FLAG("yes", CLI_PURGE, SWITCH, yes, "", "Do not ask. Without a terminal, this is required."),

    FLAG("session", CLI_BLOCKED, NAME, selection.session_id, "ID", "Only this session."),
    FLAG("session", CLI_REQUESTS, NAME, selection.session_id, "ID", "The event's session."),
    FLAG("event-id", CLI_REQUESTS, NAME, event_id, "ID",
         "The event, if not the one that blocks the session."),
    FLAG("event-type", CLI_REQUESTS, NAME, event_type, "TYPE",
         "The event's type, unless tripgate has blocked the session with it."),
    FLAG("body", CLI_RESUBMIT | CLI_HANDOFF_COMPLETE, NAME, body, "JSON",
         "The event's payload, or the details of a handoff."),
    FLAG("file", CLI_RESUBMIT | CLI_HANDOFF_COMPLETE, NAME, file, "PATH",
         "Read the JSON from this file; - is standard input."),
    FLAG("error", CLI_HANDOFF_FAIL, NAME, error_text, "TEXT", "What went wrong."),

    FLAG("watch", CLI_STATUS, SWITCH, watch, "",
         "Keep refreshing: a live view on a terminal, and otherwise a line each time."),
    FLAG("interval", CLI_STATUS, DURATION, interval_ns, "DURATION", "How often --watch refreshes.",
         .initial = "1s"),

    FLAG("limit", CLI_HELD, COUNT, selection.limit, "N", "Only the oldest N.", .initial = "50"),
    FLAG("id", CLI_GIVE_UP, NAME, selection.id, "ID",
         "The message that was first sent with this id."),
    FLAG("session", CLI_GIVE_UP, NAME, selection.session_id, "ID",
         "The message that holds up this session."),
    FLAG("kind", CLI_GIVE_UP, NAME, kind, "KIND", "The messages of this kind, as held lists it."),
    FLAG("all", CLI_GIVE_UP, SWITCH, all, "",
         "All messages that have failed, or been set aside in an outage, so far."),

    FLAG("json", CLI_ALL | CLI_CONTROL, SWITCH, json, "", "Print JSON, one object on each line."),
    {0},
};

const size_t cli_flag_count = sizeof cli_flags / sizeof *cli_flags - 1;

/* Which of run's options each command takes, as a flag and as a variable. Check takes them all. The
 * first row with an option's name or group decides. */
static const struct {
    const char *name;
    unsigned flag_scopes, variable_scopes;
} shared[] = {
    {"rate", 0, 0}, /* dlq has a --rate of its own, which counts messages */
    {"route", CLI_ALL | (CLI_CONTROL & ~CLI_RELOAD), CLI_ALL | (CLI_CONTROL & ~CLI_RELOAD)},
    {"config", CLI_ALL | CLI_CONTROL, CLI_ALL | CLI_CONTROL},
    {"Broker", CLI_ALL, CLI_ALL},
    {"Service Bus credentials", CLI_ALL, CLI_ALL},
    {"handler", CLI_REPLAY, 0}, /* TRIPGATE_HANDLER is for run, and must not divert a replay */
    {"event-type-property", 0, 0},
    {"Handler", CLI_REPLAY, CLI_REPLAY},
    {"max-message-size", CLI_DLQ, CLI_DLQ},
    /* On Service Bus, a variable set for run must not replace the source's own dead-letter
     * queue. */
    {"dead-letter-address", CLI_DLQ, CLI_DLQ_BY_URL},
    {"nimbus-endpoint", CLI_NIMBUS | CLI_DLQ, CLI_NIMBUS | CLI_DLQ},
    {"io", CLI_ALL, CLI_ALL},
    {"control", CLI_CONTROL, CLI_CONTROL},
};

bool cli_takes_option(const char *name, const char *group, bool variable, const void *scope)
{
    if (*(const cli_scope *)scope & CLI_CHECK)
        return true;
    for (size_t i = 0; i < sizeof shared / sizeof *shared; i++)
        if (strcmp(shared[i].name, name) == 0 || strcmp(shared[i].name, group) == 0)
            return (variable ? shared[i].variable_scopes : shared[i].flag_scopes) &
                   *(const cli_scope *)scope;
    return false;
}

tg_option_info cli_describe_flag(const cli_flag *flag)
{
    tg_option_info info = {
        .name = flag->name, .help = flag->help, .repeats = flag->kind == CLI_FLAG_PROPERTY};
    (void)snprintf(info.argument, sizeof info.argument, "%s", flag->argument);
    (void)snprintf(info.initial, sizeof info.initial, "%s", flag->initial ? flag->initial : "");
    return info;
}
