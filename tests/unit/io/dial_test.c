#include "io/dial.h"
#include "rig.h"

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

static void check_reachable(rig *r, const tg_endpoint *endpoint)
{
    r->echo = true;
    peer *client = rig_dial(r, endpoint);
    peer_send(client, TG_LITERAL("early"));
    AWAIT(r, client->closed || peer_heard(client, "early"));
    cr_assert_not(client->closed, "%s", client->error.text);
}

LOOP_TEST(dial, by_name)
{
    const tg_endpoint endpoint = rig_listen_at(r, (tg_endpoint){.host = "localhost"});
    check_reachable(r, &endpoint);
}

LOOP_TEST(dial, by_ipv6_address)
{
    tg_listener *probe = tg_listener_new(r->loop, &(tg_endpoint){.host = "::1"}, NULL, NULL, NULL);
    if (!probe)
        cr_skip_test("this host has no IPv6 loopback");
    tg_listener_free(probe);
    tg_endpoint endpoint = rig_listen_at(r, (tg_endpoint){.host = "::1"});
    r->server.tls = rig_tls_server(r, (tg_tls_config){0});
    endpoint.tls = rig_tls_client(r, (tg_tls_config){0});
    check_reachable(r, &endpoint);
}

LOOP_TEST(dial, by_path_even_when_the_listener_is_behind)
{
    char directory[] = "/tmp/tripgate-XXXXXX";
    cr_assert(mkdtemp(directory));
    char *path = tg_format("%s/socket", directory);
    const tg_endpoint endpoint = {.unix_path = path};
    await_failure(r, rig_dial(r, &endpoint), TG_ERROR_NETWORK, path);

    tg_addresses addresses;
    cr_assert(tg_addresses_of_path(&addresses, path, NULL));
    const int listener = tg_address_socket(addresses.items);
    cr_assert_eq(bind(listener, &addresses.items[0].any, addresses.items[0].size), 0);
    cr_assert_eq(listen(listener, 0), 0);
    const peer *first = rig_dial(r, &endpoint);
    AWAIT(r, first->connects);
    const peer *second = rig_dial(r, &endpoint);
    rig_spin(r, 10 * TG_MILLISECOND);
    cr_assert(!second->connects && !second->closed);
    close(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    AWAIT(r, second->connects);
    close(listener);
    unlink(path);

    rig_listen_at(r, endpoint);
    check_reachable(r, &endpoint);
    tg_loop_close(r->loop);
    cr_assert_eq(rmdir(directory), 0, "the listener removes its file");
    free(path);
}

LOOP_TEST(dial, failures_name_the_place)
{
    tg_endpoint endpoint;
    const int reserved = bind_loopback(&endpoint);
    char *expected = tg_format("127.0.0.1:%u: Connection refused", endpoint.port);
    await_failure(r, rig_dial(r, &endpoint), TG_ERROR_NETWORK, expected);
    free(expected);

    tg_error error;
    cr_assert_null(tg_listener_new(r->loop, &endpoint, NULL, NULL, &error));
    cr_assert(strstr(error.text, "127.0.0.1:") && strstr(error.text, "in use"), "%s", error.text);
    close(reserved);

    /* The resolver refuses such a name without asking anyone. */
    const tg_endpoint nameless = {.host = "not a..name", .port = 5671};
    await_failure(r, rig_dial(r, &nameless), TG_ERROR_DNS, "not a..name:5671: cannot resolve");

    char long_path[200] = "";
    memset(long_path, 'x', sizeof long_path - 1);
    const tg_endpoint too_long = {.unix_path = long_path};
    await_failure(r, rig_dial(r, &too_long), TG_ERROR_INVALID, "107 bytes");
}

static void keep_descriptor(void *context, int fd, const tg_error *error)
{
    cr_assert_null(error, "%s", error->text);
    *(int *)context = fd;
}

static void add_address(tg_addresses *addresses, const tg_endpoint *endpoint)
{
    tg_addresses one;
    cr_assert(tg_addresses_parse(&one, endpoint->host, endpoint->port));
    addresses->items[addresses->count++] = one.items[0];
}

LOOP_TEST(dial, silent_and_refusing_addresses_are_passed_over)
{
    /* A listener whose backlog is full drops what is sent to it. */
    tg_endpoint silent;
    tg_endpoint refusing;
    const int silent_fd = bind_loopback(&silent);
    const int refusing_fd = bind_loopback(&refusing);
    cr_assert_eq(listen(silent_fd, 0), 0);
    const peer *filler = rig_dial(r, &silent);
    AWAIT(r, filler->connects);
    const tg_endpoint working = rig_listen(r);

    tg_addresses addresses = {0};
    add_address(&addresses, &silent);
    add_address(&addresses, &refusing);
    add_address(&addresses, &working);
    const peer *left_to_the_loop = rig_dial(r, &silent);
    int fd = -1;
    tg_dial_addresses(r->loop, &addresses, keep_descriptor, &fd);
    AWAIT(r, fd >= 0 && r->accepted);
    cr_assert_eq(write(fd, "hello", 5), 5);
    AWAIT(r, peer_heard(r->accepted, "hello"));
    cr_assert(!left_to_the_loop->connects && !left_to_the_loop->closed);
    tg_loop_close(r->loop);
    close(fd);
    close(silent_fd);
    close(refusing_fd);
}

/* Holds up the pool's only thread. */
typedef struct obstacle {
    tg_job job;
    sem_t removed;
} obstacle;

static void obstruct(tg_job *job)
{
    sem_wait(&TG_CONTAINER_OF(job, obstacle, job)->removed);
}

LOOP_TEST(dial, a_stream_or_its_loop_may_close_while_resolving)
{
    static obstacle slow = {.job.run = obstruct};
    sem_init(&slow.removed, 0, 0);
    tg_pool_submit(r->pool, &slow.job);
    const tg_endpoint numeric = rig_listen(r);
    check_reachable(r, &numeric);

    const tg_endpoint named = rig_listen_at(r, (tg_endpoint){.host = "localhost"});
    peer *closed = rig_dial(r, &named);
    rig_spin(r, 0);
    peer_close(closed);
    sem_post(&slow.removed);
    check_reachable(r, &named);
    cr_assert_eq(r->accepted_count, 2);

    tg_pool_submit(r->pool, &slow.job);
    const peer *abandoned = rig_dial(r, &named);
    tg_loop_close(r->loop);
    sem_post(&slow.removed);
    cr_assert(!abandoned->closed && !abandoned->connects);
}
