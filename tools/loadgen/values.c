#include "values.h"

#include "base/units.h"
#include "base/url.h"
#include "load/outage.h"

#include <stdlib.h>

enum {
    RATE_MAX = 1000000000
};

bool lg_read_text(void *field, const char *text, tg_error *error)
{
    *(const char **)field = text;
    return *text || tg_fail(error, TG_ERROR_INVALID, "the value is empty");
}

bool lg_read_path(void *field, const char *text, tg_error *error)
{
    char **path = field;
    free(*path);
    *path = tg_strdup(text);
    return *text || tg_fail(error, TG_ERROR_INVALID, "the path is empty");
}

bool lg_read_count(void *field, const char *text, tg_error *error)
{
    return tg_count_parse(tg_bytes_of(text), field, error);
}

bool lg_read_count32(void *field, const char *text, tg_error *error)
{
    uint64_t count;
    if (!lg_read_count(&count, text, error))
        return false;
    *(uint32_t *)field = (uint32_t)count;
    return count <= INT32_MAX ||
           tg_fail(error, TG_ERROR_INVALID, "%s is above the limit of %d", text, INT32_MAX);
}

bool lg_read_rate(void *field, const char *text, tg_error *error)
{
    uint64_t *rate = field;
    return lg_read_count(rate, text, error) &&
           ((*rate > 0 && *rate <= RATE_MAX) ||
            tg_fail(error, TG_ERROR_INVALID, "use 1 to %d, or leave it out for no limit",
                    RATE_MAX));
}

bool lg_read_size(void *field, const char *text, tg_error *error)
{
    return tg_size_parse(tg_bytes_of(text), field, error);
}

bool lg_read_duration(void *field, const char *text, tg_error *error)
{
    return tg_duration_parse(tg_bytes_of(text), field, error) &&
           (*(uint64_t *)field <= LG_LONGEST_NS ||
            tg_fail(error, TG_ERROR_INVALID, "%s is above the limit of a year", text));
}

bool lg_read_period(void *field, const char *text, tg_error *error)
{
    uint64_t *period_ns = field;
    if (tg_bytes_is_nocase(tg_bytes_trim(tg_bytes_of(text)), "off")) {
        *period_ns = TG_NEVER;
        return true;
    }
    return lg_read_duration(period_ns, text, error) &&
           (*period_ns >= TG_MILLISECOND ||
            tg_fail(error, TG_ERROR_INVALID, "use at least 1ms, or off"));
}

bool lg_read_skew(void *field, const char *text, tg_error *error)
{
    text += strspn(text, " \t");
    const bool behind = *text == '-';
    uint64_t ns;
    if (!lg_read_duration(&ns, text + (behind || *text == '+'), error))
        return false;
    *(int64_t *)field = (int64_t)(ns / TG_MILLISECOND) * (behind ? -1 : 1);
    return true;
}

bool lg_read_address(void *field, const char *text, tg_error *error)
{
    lg_address *address = field;
    tg_bytes host;
    if (!tg_host_port_parse(tg_bytes_of(text), &host, &address->port) || host.len == 0 ||
        host.len >= sizeof address->host)
        return tg_fail(error, TG_ERROR_INVALID,
                       "\"%s\" is not HOST:PORT, such as 127.0.0.1:5672 or [::1]:0", text);
    (void)snprintf(address->host, sizeof address->host, "%.*s", TG_BYTES_ARGS(host));
    return true;
}

/* The position of `text` among three names, or -1. */
static int choice_of(const char *text, const char *const names[static 3], tg_error *error)
{
    for (int i = 0; i < 3; i++) {
        if (tg_bytes_is_nocase(tg_bytes_trim(tg_bytes_of(text)), names[i]))
            return i;
    }
    tg_fail(error, TG_ERROR_INVALID, "\"%s\" is not %s, %s or %s", text, names[0], names[1],
            names[2]);
    return -1;
}

bool lg_read_backend(void *field, const char *text, tg_error *error)
{
    static const char *const names[] = {
        [TG_IO_AUTO] = "auto", [TG_IO_URING] = "uring", [TG_IO_EPOLL] = "epoll"};
    const int choice = choice_of(text, names, error);
    if (choice >= 0)
        *(tg_io_backend *)field = (tg_io_backend)choice;
    return choice >= 0;
}

bool lg_read_rights(void *field, const char *text, tg_error *error)
{
    static const char *const names[] = {
        [BROKER_LISTEN - 1] = "listen", [BROKER_SEND - 1] = "send", [BROKER_MANAGE - 1] = "manage"};
    const int choice = choice_of(text, names, error);
    *(unsigned *)field = (unsigned)(choice + 1);
    return choice >= 0;
}

bool lg_read_outage(void *field, const char *text, tg_error *error)
{
    return lg_script_add(field, tg_bytes_of(text), error);
}

bool lg_read_key(void *field, const char *text, tg_error *error)
{
    lg_settings *settings = field;
    tg_bytes secret = tg_bytes_of(text);
    const tg_bytes name = tg_bytes_take_until(&secret, ":");
    if (name.len == 0 || secret.len == 0)
        return tg_fail(error, TG_ERROR_INVALID, "give a name and a secret, as NAME:SECRET");
    if (settings->broker.key_count == LG_MAX_KEYS)
        return tg_fail(error, TG_ERROR_INVALID, "at most %d keys can be given", LG_MAX_KEYS);
    const size_t index = settings->broker.key_count++;
    settings->key_texts[index] = tg_bytes_dup(name);
    settings->keys[index] = (broker_key){settings->key_texts[index], secret.data, BROKER_MANAGE};
    return true;
}

static bool add_entity(lg_settings *settings, tg_bytes topic, tg_bytes name, bool sessions,
                       tg_error *error)
{
    if (name.len == 0)
        return tg_fail(error, TG_ERROR_INVALID, "the name is empty");
    settings->entities =
        tg_realloc(settings->entities, settings->entity_count + 1, sizeof(lg_entity));
    settings->entities[settings->entity_count++] = (lg_entity){
        .name = tg_bytes_dup(name),
        .topic = topic.data ? tg_bytes_dup(topic) : NULL,
        .sessions = sessions,
    };
    return true;
}

bool lg_read_queue(void *field, const char *text, tg_error *error)
{
    return add_entity(field, (tg_bytes){0}, tg_bytes_trim(tg_bytes_of(text)), false, error);
}

bool lg_read_session_queue(void *field, const char *text, tg_error *error)
{
    return add_entity(field, (tg_bytes){0}, tg_bytes_trim(tg_bytes_of(text)), true, error);
}

bool lg_read_nimbus_endpoint(void *field, const char *text, tg_error *error)
{
    lg_settings *settings = field;
    if (!lg_read_session_queue(settings, text, error))
        return false;
    settings->entities[settings->entity_count - 1].nimbus = true;
    return true;
}

/* A receiver's form of the address, TOPIC/subscriptions/SUB, means the same. */
static bool add_subscription(lg_settings *settings, const char *text, bool sessions,
                             tg_error *error)
{
    const tg_bytes whole = tg_bytes_trim(tg_bytes_of(text));
    const char *slash = memrchr(whole.data, '/', whole.len);
    if (!slash || slash == whole.data)
        return tg_fail(error, TG_ERROR_INVALID, "\"%s\" is not TOPIC/SUBSCRIPTION", text);
    tg_bytes topic = {whole.data, (size_t)(slash - whole.data)};
    const tg_bytes name = {slash + 1, whole.len - topic.len - 1};
    const tg_bytes infix = TG_LITERAL("/subscriptions");
    if (topic.len > infix.len &&
        tg_bytes_is_nocase((tg_bytes){slash - infix.len, infix.len}, infix.data))
        topic.len -= infix.len;
    return add_entity(settings, topic, name, sessions, error);
}

bool lg_read_subscription(void *field, const char *text, tg_error *error)
{
    return add_subscription(field, text, false, error);
}

bool lg_read_session_subscription(void *field, const char *text, tg_error *error)
{
    return add_subscription(field, text, true, error);
}
