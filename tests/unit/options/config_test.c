/* The routes file. */
#include "options/layers.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <tripgate/config.h>
#include <unistd.h>

static tg_options *flags;
static tg_config *config;
static tg_error error;

static void set_up(void)
{
    flags = tg_options_new();
}

static void tear_down(void)
{
    tg_config_free(config);
    tg_options_free(flags);
}

TestSuite(config, .init = set_up, .fini = tear_down);

static tg_config *read_text(const char *text)
{
    const int fd = memfd_create("routes", MFD_CLOEXEC);
    cr_assert_eq(write(fd, text, strlen(text)), (ssize_t)strlen(text));
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    cr_assert(tg_options_set(flags, "config", path, NULL));
    tg_config *read = tg_config_read(flags, &error);
    close(fd);
    return read;
}

static void load(const char *text)
{
    config = read_text(text);
    cr_assert(config, "%s", error.text);
}

static const tg_options *route(size_t index)
{
    return tg_config_route_at(config, index)->options;
}

static void assert_refused(const char *text, const char *why)
{
    cr_assert_null(read_text(text), "%.200s was taken", text);
    cr_assert(error.code == TG_ERROR_INVALID && strstr(error.text, why), "%s", error.text);
}

Test(config, a_route_outranks_the_flags_and_those_the_top_level)
{
    cr_assert(tg_options_set(flags, "concurrency", "2", NULL));
    load("concurrency: 1\nprefetch: 7\nverdict: [404=discard]\nhandler-timeout: 1h\n"
         "routes:\n"
         "  a: {source: x}\n"
         "  b: {concurrency: 3, verdict: 409=complete, prefetch: null, handler-timeout: 1s}\n"
         "  c: {verdict: [], fields: [], properties: null}\n");
    cr_assert(route(0)->policy.concurrency == 2 && route(1)->policy.concurrency == 3);
    cr_assert(route(0)->policy.prefetch == 7 && route(1)->policy.prefetch == 0);
    cr_assert_eq(route(0)->policy.handler_total_timeout_ns, 60 * TG_MINUTE);
    cr_assert_eq(route(1)->policy.handler_total_timeout_ns, 3 * TG_MINUTE);
    cr_assert_str_eq(route(0)->handler.verdicts.items[0], "404=discard");
    cr_assert(route(1)->handler.verdicts.count == 1 && route(2)->handler.verdicts.count == 0);
    cr_assert_str_eq(route(2)->handler.fields.items[0], "none");
    cr_assert_eq(route(2)->handler.properties.count, 0);
    cr_assert_null(tg_config_route_at(config, 3));
}

Test(config, one_brokers_password_never_goes_to_another)
{
    load("url: amqp://one\npassword: secret\nbroker-timeout: 5s\n"
         "routes: {a: {user: me}, b: {url: amqp://two}, c: {namespace: three}}");
    cr_assert_str_eq(route(0)->broker.password, "secret");
    cr_assert(!route(1)->broker.password && !route(2)->broker.password && !route(2)->broker.url);
    cr_assert_eq(route(1)->broker.timeout_ns, 5 * TG_SECOND);
}

Test(config, a_file_without_routes_is_one_route_and_route_picks_one)
{
    load("source: q\n");
    cr_assert(!tg_config_route_at(config, 0)->name && !tg_config_route_at(config, 1));
    tg_config_free(config);
    cr_assert(tg_options_set(flags, "route", "B", NULL));
    load("routes: {a: {password-file: /nowhere}, b: {source: q}}");
    cr_assert_str_eq(tg_config_route_at(config, 0)->name, "b");
    cr_assert_null(tg_config_route_at(config, 1));
    assert_refused("routes: {a: {source: q}}", "has no route B");
}

Test(config, what_editors_save_reads_the_same)
{
    static const char *const forms[] = {
        "\xef\xbb\xbfroutes:\r\n  a:\r\n    source: [x, y]\r\n    sessions: true\r\n    "
        "max-attempts: 3",
        "---\n# all\n'routes':  \n  \"a\":  # one\n    Source:\n    - 'x'\n    - \"y\"\n"
        "    SESSIONS: yes\n    max_attempts: \"3\"\n...\n",
        "x-base: &base {sessions: on, max-attempts: 9}\nx-n: &n 3\n"
        "routes:\n  a:\n    <<: *base\n    max-attempts: *n\n    source: |\n      x\n      "
        "y\n---\n",
        "{\"routes\": {\"a\": {\"source\": [\"x\", \"y\"], \"sessions\": true, \"max-attempts\": "
        "3}}}",
    };
    load("routes:\n  a:\n    source: [x, y]\n    sessions: true\n    max-attempts: 3\n");
    cr_assert(route(0)->policy.sources.count == 2 && route(0)->policy.max_attempts == 3);
    for (size_t i = 0; i < TG_COUNT_OF(forms); i++) {
        tg_config *other = read_text(forms[i]);
        cr_assert(other, "%zu: %s", i, error.text);
        cr_assert_null(
            tg_options_difference(route(0), tg_config_route_at(other, 0)->options, TG_REACH_ROUTE));
        tg_config_free(other);
    }
}

static void save(int fd, const char *text)
{
    cr_assert(ftruncate(fd, 0) == 0 && pwrite(fd, text, strlen(text), 0) > 0);
}

Test(config, a_rotated_secret_is_no_change_unless_it_says_where_to_connect)
{
    const int fd = memfd_create("secret", MFD_CLOEXEC);
    char *text = tg_format("routes:\n  a: {handler-header-file: &f /proc/self/fd/%d}\n"
                           "  b: {url-file: *f}\n",
                           fd);
    save(fd, "A: 1\n");
    load(text);
    save(fd, "A: 2\n");
    tg_config *later = read_text(text);
    for (size_t i = 0; i < 2; i++)
        cr_assert_eq(!tg_options_difference(route(i), tg_config_route_at(later, i)->options,
                                            TG_REACH_BROKER | TG_REACH_ROUTE),
                     i == 0);
    tg_config_free(later);
    free(text);
    close(fd);
}

Test(config, a_mistake_is_named_with_its_line)
{
    static const char *const cases[][2] = {
        {"# nothing\n", ":1: the file has no settings"},
        {"source: q\nsorce: q\n", ":2: unknown option sorce; did you mean source?"},
        {"password: a\nPASSWORD_FILE: b\n", ":2: password is given twice, first on line 1"},
        {"routes:\n  a: {}\n  A: {}\n", ":3: route A is given twice, first on line 2"},
        {"routes: {a: {}}\nroutes: {b: {}}\n", ":2: routes is given twice"},
        {"\nconcurrency: 0\n", ":2: concurrency: 0 is out of range"},
        {"concurrency:\nsource: q\n", ":1: concurrency: the value is missing"},
        {"concurrency: [1]\n", ":1: concurrency: expected one value"},
        {"handler-header:\n- X-Key: v\n", ":2: handler-header: expected a value or a list"},
        {"routes:\n  a:\n    metrics: :1\n", ":3: metrics is for the whole process"},
        {"routes:\n- source: q\n", ":2: routes: expected each route as NAME:"},
        {"routes:\n  a:\n  source: q\n", ":2: route a: expected its settings"},
        {"routes:\n  a/b: {}\n", ":2: a route's name has"},
        {"user: me\n\u00a0source: q\n", ":2: indent with plain spaces"},
        {"source: ${QUEUE}\n", ":1: source: variables are not expanded"},
        {"source: \u201cq\u201d\n", ":1: source: it has typographic quotes"},
        {"config: other.yaml\n", ":1: config is only a flag"},
        {"routes:\n\ta: {}\n", ":2: bad YAML: indent with spaces"},
        {"```yaml\nsource: q\n```\n", ":1: bad YAML: remove the ```"},
        {"source:\xc2\xa0q\nuser: me\n", ":2: bad YAML: a colon here or just above"},
        {"source: q\n---\nsource: r\n", ":3: a second document"},
        {"password: !secret word\n", ":1: tags are not supported"},
        {"source: \"a\\0b\"\n", ":1: a value has a zero byte"},
        {"\nsource: caf\xe9 x\n", ":2: invalid"},
        {"source: *nothing\n", ":1: bad YAML: found undefined alias"},
        {"&all\n<<: *all\n", "<< is nested deeper than 16"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

Test(config, size_nesting_and_aliases_have_limits)
{
    tg_buf deep = {0}, large = {0}, many = {0}, bomb = {0};
    tg_buf_printf(&deep, "x-a: ");
    tg_buf_printf(&many, "routes:\n");
    tg_buf_printf(&bomb, "x-0: &m0 {source: q}\n");
    for (int i = 0; i <= 1024; i++) {
        tg_buf_printf(&deep, "[");
        tg_buf_printf(&large, "#%1024d\n", i);
        tg_buf_printf(&many, "  r%d: {}\n", i);
    }
    for (int i = 0; i < 12; i++)
        tg_buf_printf(&bomb, "x-%d: &m%d {<<: [*m%d, *m%d, *m%d, *m%d]}\n", i + 1, i + 1, i, i, i,
                      i);
    tg_buf_printf(&bomb, "<<: *m12\n");
    assert_refused(deep.data, "nesting is deeper than 16");
    assert_refused(large.data, "is longer than 1MiB");
    assert_refused(many.data, ":1026: there are more than 1024 routes");
    assert_refused(bomb.data, "more than 200000 values");
    tg_buf_fini(&deep);
    tg_buf_fini(&large);
    tg_buf_fini(&many);
    tg_buf_fini(&bomb);
}
