/* What the public headers say of errors, threads and signals. */
#include "fixture.h"

#include <dirent.h>
#include <signal.h>

TestSuite(contracts, .timeout = 90);

static void expect_to_fail(tg_client *client, const char *address, bool is_retriable)
{
    tg_error error;
    uint64_t accepted = 0;
    cr_assert_not(tg_client_send(client, address, &(tg_outgoing){0}, 1, &accepted, &error));
    cr_expect_eq(tg_error_is_retriable(&error), is_retriable, "%s", error.text);
    cr_expect_eq(tg_error_is_fatal(&error), !is_retriable, "%s", error.text);
}

static tg_verdict complete(tg_delivery *delivery, void *mask)
{
    (void)delivery;
    if (mask)
        pthread_sigmask(SIG_BLOCK, NULL, mask);
    return TG_COMPLETE;
}

static bool go_on(const tg_message *message, void *context)
{
    (void)message;
    (void)context;
    return true;
}

Test(contracts, a_missing_queue_is_fatal_a_lost_broker_retriable_and_a_stop_neither)
{
    fixture f;
    tg_error error;
    tg_options *options = fixture_start_broker(&f, 1, "", NULL);
    tg_client *client = tg_client_new(options, &error);
    cr_assert(client, "%s", error.text);
    expect_to_fail(client, "missing", false);

    tg_client_stop(client);
    cr_assert_not(tg_client_peek(client, &(tg_selection){0}, go_on, NULL, &error));
    cr_expect_eq(error.code, TG_ERROR_INTERRUPTED);
    cr_expect_not(tg_error_is_retriable(&error) || tg_error_is_fatal(&error));

    /* The broker exits once its one message is completed. */
    fixture_attach(&f, options);
    tg_receiver_handle(f.receiver, NULL, (tg_handler){.run_inline = complete});
    cr_assert_eq(fixture_run(&f), 0);
    expect_to_fail(client, "load", true);
    tg_client_free(client);
}

static unsigned count_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    cr_assert(tasks);
    unsigned count = 0;
    for (const struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

/* So a host may fork between making a receiver and running it. */
Test(contracts, making_a_receiver_starts_no_thread)
{
    tg_options *options = tg_options_new();
    tg_error error;
    cr_assert(tg_options_set(options, "namespace", "localhost:1", &error) &&
              tg_options_set(options, "source", "load", &error) &&
              tg_options_set(options, "token-command", "false", &error) &&
              tg_options_set(options, "handler", "exec:true", &error));
    const unsigned before = count_threads();
    tg_receiver *receiver = tg_receiver_new(options, &error);
    cr_assert(receiver, "%s", error.text);
    cr_expect_eq(count_threads(), before);
    tg_receiver_free(receiver);
    tg_options_free(options);
}

Test(contracts, a_handlers_thread_leaves_signals_to_the_host_but_can_report_a_fault)
{
    fixture f;
    sigset_t blocked;
    fixture_open(&f, 1, "", NULL);
    tg_receiver_handle(f.receiver, NULL,
                       (tg_handler){.run_blocking = complete, .context = &blocked});
    cr_assert_eq(fixture_run(&f), 0);
    cr_expect(sigismember(&blocked, SIGTERM) && sigismember(&blocked, SIGPIPE));
    cr_expect_not(sigismember(&blocked, SIGSEGV) || sigismember(&blocked, SIGBUS));
}
