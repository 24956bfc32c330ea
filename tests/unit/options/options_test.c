#include "options/option_table.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SECRET "hunter2"

static tg_options *options;
static tg_error error;
static char path[] = "/tmp/tripgate-secret-XXXXXX";

static void set_up(void)
{
    cr_assert_eq(clearenv(), 0);
    options = tg_options_new();
    close(mkstemp(path));
}

static void tear_down(void)
{
    tg_options_free(options);
    unlink(path);
}

TestSuite(options, .init = set_up, .fini = tear_down);

/* The arguments are separated by semicolons. */
static bool parse(const char *line)
{
    char *copy = tg_strdup(line);
    char *argv[32];
    int argc = 0;
    for (char *rest = *line ? copy : NULL; rest;)
        argv[argc++] = strsep(&rest, ";");
    const bool parsed = tg_options_parse(options, argc, argv, &error);
    free(copy);
    return parsed;
}

static void refused(const char *line, const char *reason)
{
    cr_assert_not(parse(line), "%s was accepted", line);
    cr_assert_eq(error.code, TG_ERROR_INVALID);
    cr_assert(strstr(error.text, reason), "%s: %s", line, error.text);
    cr_assert_null(strstr(error.text, SECRET), "%s", error.text);
}

static bool password_from(tg_bytes contents)
{
    FILE *file = fopen(path, "we");
    cr_assert_eq(fwrite(contents.data, 1, contents.len, file), contents.len);
    cr_assert_eq(fclose(file), 0);
    return tg_options_set(options, "password-file", path, &error);
}

Test(options, defaults)
{
    cr_assert_eq(options->policy.concurrency, 8);
    cr_assert_eq(options->policy.max_attempts, 5);
    cr_assert_eq(options->policy.max_buffer, 256 * TG_MIB);
    cr_assert_eq(options->policy.handler_timeout_ns, 45 * TG_SECOND);
    cr_assert_eq(options->policy.breaker_mode, TG_BREAKER_ON);
    cr_assert_eq(options->breaker.window_ns, 2 * TG_MINUTE);
    cr_assert_eq(options->log_level, TG_LOG_INFO);
    cr_assert_str_eq(options->policy.event_type_property, "EventTypeId");
    cr_assert_not(options->policy.dead_letter_reject);
    cr_assert_not(tg_options_given(options, "concurrency"));
}

Test(options, every_row_takes_its_own_default_and_limits)
{
    tg_option_info info;
    size_t count = 0;
    for (; tg_option_describe(count, &info); count++) {
        bool from_file = true;
        const tg_option *row = tg_option_find(tg_bytes_of(info.name), &from_file);
        cr_assert(row && !from_file && row->help == info.help, "%s is ambiguous", info.name);
        const char *const values[] = {row->least, row->most, row->word, info.initial};
        for (size_t i = 0; i < TG_COUNT_OF(values); i++) {
            if (!values[i] || !*values[i])
                continue;
            cr_assert(tg_options_set(options, info.name, values[i], &error), "%s", error.text);
            char shown[40];
            tg_option_show(options, row, shown, sizeof shown);
            const bool off = strcmp(values[i], "0") == 0 && row->kind != TG_OPTION_DECIMAL;
            cr_assert(off || strcmp(shown, values[i]) == 0, "%s: %s", info.name, shown);
        }
    }
    cr_assert_gt(count, 60);
}

Test(options, flags_in_every_spelling)
{
    cr_assert(
        parse("--Concurrency;16;--prefetch=AUTO;--breaker_break 500ms;--sqpoll;--sessions;no;"
              "--retry-hold=TRUE;--io; 'Epoll' ;--breaker;false;--dead-letter;reject;"
              "--breaker-failure-percent;12.5%;--cpus;0-2, 8;--give-up-after;never;--coalesce;0"),
        "%s", error.text);
    cr_assert_eq(options->policy.concurrency, 16);
    cr_assert_eq(options->policy.prefetch, TG_PREFETCH_AUTO);
    cr_assert_eq(options->breaker.break_ns, 500 * TG_MILLISECOND);
    cr_assert(options->loop.sqpoll && !options->policy.sessions && options->policy.retry_hold);
    cr_assert_eq(options->loop.backend, TG_IO_EPOLL);
    cr_assert_eq(options->policy.breaker_mode, TG_BREAKER_OFF);
    cr_assert(options->policy.dead_letter_reject);
    cr_assert_eq(options->breaker.failure_percent, 12.5);
    cr_assert_eq(options->policy.coalesce_ns, 0);
    cr_assert(CPU_COUNT(&options->cpus) == 4 && CPU_ISSET(8, &options->cpus));
}

Test(options, lists_grow_and_are_copied)
{
    cr_assert(parse("--source;a,b;--source;c;--source;c;--breaker-exclude;x, y,;--session; s "));
    tg_options *copy = tg_options_copy(options);
    tg_options_free(options);
    options = copy;
    cr_assert_eq(copy->policy.sources.count, 2);
    cr_assert_str_eq(copy->policy.sources.items[0], "a,b");
    cr_assert_eq(copy->policy.breaker_exclude.count, 2);
    cr_assert_str_eq(copy->policy.breaker_exclude.items[1], "y");
    cr_assert_str_eq(copy->policy.session_ids.items[0], " s ");

    tg_buf many = {0};
    for (int i = 0; i < TG_OPTION_REPEATS_MAX; i++)
        tg_buf_printf(&many, "%d,", i);
    cr_assert_not(tg_options_set(options, "breaker-exclude", many.data, &error));
    cr_assert_str_eq(error.text, "--breaker-exclude: more than 1024 values");
    cr_assert_eq(copy->policy.breaker_exclude.count, 2);
    tg_buf_fini(&many);
}

Test(options, mistakes_are_named)
{
    refused("--concurency;4", "unknown option --concurency; did you mean --concurrency?");
    refused("--window;4s", "did you mean --breaker-window?");
    refused("--concurrency;0", "--concurrency: 0 is out of range: give 1 to 65536");
    refused("--rate;0", "--rate: 0 is out of range: give 0.0001 to 10000000, or off");
    refused("--give-up-after;0s", "--give-up-after: 0s is out of range");
    refused("--prefetch;lots", "or auto");
    refused("--breaker-break;60", "--breaker-break: \"60\" is not a duration");
    refused("--breaker-failure-percent;101", "0.001 to 100");
    refused("--breaker-jitter;1%", "--breaker-jitter");
    refused("--io;kqueue", "give auto|uring|epoll");
    refused("--dead-letter;dlq", "give reject");
    refused("--sqpoll=maybe", "--sqpoll");
    refused("--cpus;3-1", "not a list of CPUs");
    refused("--cpus;0-99999", "not a list of CPUs");
    refused("--source", "--source needs a value");
    refused("--source=", "--source: the value is empty");
    refused("-source;q", "write --source");
    refused("-v", "unknown option -v");
    refused("--;x", "unknown option --");
    cr_assert_eq(options->policy.concurrency, 8);
    cr_assert_not(tg_options_set(options, "source", NULL, NULL));
}

Test(options, a_guess_is_offered_only_when_it_is_close)
{
    static const char *const strangers[] = {"--pace", "--ttl", "--port", "--queue"};
    for (size_t i = 0; i < TG_COUNT_OF(strangers); i++) {
        refused(strangers[i], "unknown option");
        cr_expect_null(strstr(error.text, "did you mean"), "%s", error.text);
    }
    refused("--ulr", "did you mean --url?");
    refused("--dead-letter-addr", "did you mean --dead-letter-address?");
}

Test(options, a_second_value_is_refused_unless_the_option_repeats)
{
    refused("--source;a;--handler;exec:A;--source;b;--handler;exec:" SECRET,
            "--handler is given twice: a route has one handler");
    refused("--prefetch;1;--Prefetch=2", "--prefetch is given twice");
    refused("--sessions;--sessions=off", "--sessions is given twice");
    refused("--password;" SECRET ";--password-file;" SECRET, "--password is given twice");
    cr_assert(parse("--prefetch;3;--sessions;--prefetch;3;--sessions"), "%s", error.text);
}

Test(options, a_variable_that_just_misses_is_refused_and_those_of_others_are_not)
{
    static const char *const others[] = {"TRIPGATE_PORT",
                                         "TRIPGATE_SERVICE_HOST",
                                         "TRIPGATE_SERVICE_PORT",
                                         "TRIPGATE_PORT_9090_TCP_ADDR",
                                         "TRIPGATE_METRICS_PORT",
                                         "TRIPGATE_HANDLER_PORT",
                                         "TRIPGATE_NOTIFY_PORT",
                                         "TRIPGATE_SESSION_ID",
                                         "TRIPGATE_MESSAGE_ID",
                                         "TRIPGATE_ATTEMPT",
                                         "TRIPGATE_METADATA",
                                         "TRIPGATE_SUBJECT",
                                         "TRIPGATE_CONTENT_TYPE",
                                         "TRIPGATE_VERSION",
                                         "TRIPGATE_"};
    for (size_t i = 0; i < TG_COUNT_OF(others); i++)
        setenv(others[i], "x", 1);
    setenv("TRIPGATE_PREFECH", "", 1);
    cr_assert(parse(""), "%s", error.text);

    static const char *const misses[][2] = {
        {"TRIPGATE_CONCURENCY", "TRIPGATE_CONCURENCY; did you mean TRIPGATE_CONCURRENCY?"},
        {"tripgate_concurrency", "did you mean TRIPGATE_CONCURRENCY?"},
        {"TRIPGATE_MAX-ATTEMPTS", "did you mean TRIPGATE_MAX_ATTEMPTS?"},
        {"TRIPGATE_SOURCES", "did you mean TRIPGATE_SOURCE?"},
        {"TRIPGATE_USER_FILE", "did you mean TRIPGATE_USER?"},
        {"TRIPGATE_PASWORD_FILE", "did you mean TRIPGATE_PASSWORD_FILE?"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(misses); i++) {
        setenv(misses[i][0], SECRET, 1);
        refused("", misses[i][1]);
        unsetenv(misses[i][0]);
    }
}

Test(options, limits_that_were_not_given_follow_the_handlers_timeout)
{
    const tg_policy *policy = &options->policy;
    cr_assert_eq(policy->handler_total_timeout_ns, 3 * TG_MINUTE);
    cr_assert_eq(policy->lock_renewal_max_ns, 5 * TG_MINUTE);
    cr_assert(parse("--handler-timeout;15m"));
    cr_assert_eq(policy->handler_total_timeout_ns, 15 * TG_MINUTE);
    cr_assert_eq(policy->lock_renewal_max_ns, 15 * TG_MINUTE);
    cr_assert(parse("--handler-total-timeout;1h"));
    cr_assert_eq(policy->lock_renewal_max_ns, 60 * TG_MINUTE);
    cr_assert(parse("--lock-renewal-max;1m;--handler-timeout;2h"));
    cr_assert_eq(policy->handler_total_timeout_ns, 60 * TG_MINUTE);
    cr_assert_eq(policy->lock_renewal_max_ns, TG_MINUTE);
}

Test(options, a_longest_delay_that_was_not_given_follows_the_first)
{
    cr_assert_eq(options->broker.retry_max_delay_ns, TG_MINUTE);
    cr_assert_eq(options->policy.call_retry_max_delay_ns, 30 * TG_SECOND);
    cr_assert(parse("--broker-retry-delay;2m;--call-retry-delay;1m"));
    cr_assert_eq(options->broker.retry_max_delay_ns, 2 * TG_MINUTE);
    cr_assert_eq(options->policy.call_retry_max_delay_ns, TG_MINUTE);
}

Test(options, a_session_id_and_a_password_may_be_empty)
{
    cr_assert(parse("--session;;--password="), "%s", error.text);
    cr_assert_str_eq(options->policy.session_ids.items[0], "");
    cr_assert_str_eq(options->broker.password, "");
    cr_assert_not(password_from(TG_LITERAL("\n")));
}

Test(options, what_may_be_a_secret_is_never_quoted)
{
    refused("--pasword=" SECRET, "did you mean --password?");
    refused("--password" SECRET, "did you mean --password?");
    refused("--password:" SECRET, "did you mean --password?");
    refused("-p" SECRET, "unexpected argument before the first option");
    refused("--password;my;" SECRET, "unexpected argument after --password");
    refused("--sqpoll;" SECRET, "unexpected argument after --sqpoll");
    refused("--concurrency;--password=" SECRET, "--concurrency needs a value");
    refused("--password-file;" SECRET, "--password-file: cannot read the file: No such file");
    refused("--url;" SECRET "\nx", "--url: the value has more than one line");
}

Test(options, the_environment_fills_in_what_flags_leave)
{
    setenv("TRIPGATE_CONCURRENCY", "bad, but overridden", 1);
    setenv("TRIPGATE_MAX_ATTEMPTS", "\"7\"\r", 1);
    setenv("TRIPGATE_PREFETCH", "", 1);
    setenv("TRIPGATE_SOURCE", "a, b\nc", 1);
    setenv("TRIPGATE_HANDLER_HEADER", "Accept: a, b\r\nX-Key: k", 1);
    cr_assert(parse("--concurrency;3"), "%s", error.text);
    cr_assert(options->policy.concurrency == 3 && options->policy.max_attempts == 7);
    cr_assert_not(tg_options_given(options, "prefetch"));
    cr_assert_eq(options->policy.sources.count, 3);
    cr_assert_eq(options->handler.headers.count, 2);
    cr_assert_str_eq(options->handler.headers.items[0], "Accept: a, b");

    setenv("TRIPGATE_IO", "kqueue", 1);
    refused("", "TRIPGATE_IO: ");
    setenv("TRIPGATE_PASSWORD_FILE", path, 1);
    refused("", "TRIPGATE_PASSWORD_FILE: the value is empty");
    setenv("TRIPGATE_PASSWORD", SECRET, 1);
    refused("", "both set");
}

Test(options, a_secret_in_a_file_survives_editors)
{
    const char *const saved[] = {SECRET, SECRET "\n", "\xef\xbb\xbf" SECRET "\r\n\r\n",
                                 " \"" SECRET "\" \n", "\n'" SECRET "'"};
    for (size_t i = 0; i < TG_COUNT_OF(saved); i++) {
        cr_assert(password_from(tg_bytes_of(saved[i])), "%s", error.text);
        cr_assert_str_eq(options->broker.password, SECRET);
    }
    cr_assert(password_from(TG_LITERAL("' \"a\" '\n")));
    cr_assert_str_eq(options->broker.password, " \"a\" ");
    cr_assert(tg_options_set(options, "password", " 'a' ", NULL));
    cr_assert_str_eq(options->broker.password, " 'a' ");

    cr_assert_not(password_from(TG_LITERAL("\xff\xfeh\0i\0")));
    cr_assert(strstr(error.text, "UTF-8"));
    static char large[TG_OPTION_VALUE_MAX + 1];
    cr_assert_not(password_from((tg_bytes){memset(large, 'x', sizeof large), sizeof large}));
    cr_assert(strstr(error.text, "longer than 64KiB"));
}

Test(options, secrets_are_wiped_from_arguments)
{
    char words[][32] = {"--url", "amqp://u:" SECRET "@h", "--password=" SECRET, "--source", "q"};
    char *argv[] = {words[0], words[1], words[2], words[3], words[4]};
    tg_options_wipe_arguments(TG_COUNT_OF(argv), argv);
    cr_assert_null(memmem(words, sizeof words, "ter2", 4));
    cr_assert_str_eq(argv[2], "--password=***");
    cr_assert_str_eq(argv[4], "q");
}
