/* Hosts that refuse things. Each test has a process of its own to restrict. */
#include "rig.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static void set_limit(__rlimit_resource_t resource, rlim_t value)
{
    struct rlimit limit;
    cr_assert_eq(getrlimit(resource, &limit), 0);
    limit.rlim_cur = TG_MIN(value, limit.rlim_max);
    cr_assert_eq(setrlimit(resource, &limit), 0);
}

/* For rings of more than `allowed_entries`. */
static void make_io_uring_fail_with(unsigned failure, unsigned allowed_entries)
{
    if (prctl(PR_GET_SECCOMP) < 0)
        cr_skip_test("this host has no seccomp");
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, allowed_entries, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | failure),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {TG_COUNT_OF(filter), filter};
    cr_assert_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    cr_assert_eq(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

static void keep_text(const tg_log_record *record, void *error)
{
    tg_fail(error, TG_ERROR_SYSTEM, "%s", record->text);
}

/* Returns the backend that opened, or TG_IO_AUTO for none. `said` has the error or the log. */
static tg_io_backend try_open(tg_loop_config config, tg_error *said)
{
    *said = (tg_error){0};
    tg_loop *loop = tg_loop_new(&config, NULL, said);
    cr_assert(loop);
    tg_log log = {.sched = tg_loop_sched(loop), .sink = keep_text, .sink_context = said};
    const tg_io_backend backend =
        tg_loop_open(loop, &log, said) ? tg_loop_backend(loop) : TG_IO_AUTO;
    tg_loop_close(loop);
    tg_loop_free(loop);
    return backend;
}

static void check_fallback(unsigned failure, const char *reason)
{
    make_io_uring_fail_with(failure, 0);
    tg_error said;
    cr_assert_eq(try_open((tg_loop_config){0}, &said), TG_IO_EPOLL);
    cr_assert(strstr(said.text, "Using epoll") && strstr(said.text, reason), "%s", said.text);
    cr_assert_eq(try_open((tg_loop_config){.backend = TG_IO_URING}, &said), TG_IO_AUTO);
    cr_assert(strstr(said.text, reason), "%s", said.text);
}

Test(host_limits, a_seccomp_profile_is_named)
{
    check_fallback(EPERM, "seccomp");
}

Test(host_limits, an_old_kernel_is_named)
{
    check_fallback(EINVAL, "Linux 6.1");
}

Test(host_limits, the_memlock_limit_is_named)
{
    set_limit(RLIMIT_MEMLOCK, 64 * TG_KIB);
    check_fallback(ENOMEM, "(RLIMIT_MEMLOCK, ulimit -l) is 64 KiB");
}

static void open_within_tight_limits(rig *r)
{
    tg_loop_close(r->loop);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    const struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    cr_assert_eq(syscall(SYS_capset, &header, none), 0);
    set_limit(RLIMIT_MEMLOCK, 64 * TG_KIB);
    set_limit(RLIMIT_NOFILE, 32);
    tg_error said;
    const tg_io_backend backend = try_open((tg_loop_config){.ring_entries = 4096}, &said);
    /* The allowance is shared with the user's other processes, so it may be spent. */
    cr_assert(backend == TG_IO_URING || (backend == TG_IO_EPOLL && strstr(said.text, "64 KiB")),
              "%s", said.text);
}

LOOP_VARIANT(host_limits, it_opens_without_privileges, open_within_tight_limits,
             .backend = TG_IO_URING)

static void open_with_little_memory(rig *r)
{
    tg_loop_close(r->loop);
    make_io_uring_fail_with(ENOMEM, 32);
    tg_error said;
    cr_assert_eq(try_open((tg_loop_config){0}, &said), TG_IO_URING, "%s", said.text);
}

LOOP_VARIANT(host_limits, a_ring_shrinks_to_fit, open_with_little_memory, .backend = TG_IO_URING)

LOOP_TEST(host_limits, a_listener_without_descriptors_pauses_and_recovers)
{
    const tg_endpoint endpoint = rig_listen(r);
    const peer *first = rig_dial(r, &endpoint);
    AWAIT(r, first->connects && r->accepted_count == 1);

    /* Leaves one descriptor, which the client takes. */
    const int lowest_free = open("/dev/null", O_RDONLY | O_CLOEXEC);
    close(lowest_free);
    set_limit(RLIMIT_NOFILE, (rlim_t)lowest_free + 1);
    const peer *waiting = rig_dial(r, &endpoint);
    AWAIT(r, waiting->connects);
    const peer *refused = rig_dial(r, &endpoint);
    AWAIT(r, refused->closed);
    const unsigned clock_reads = rig_spin_counting_clock_reads(r, 100 * TG_MILLISECOND);
    const size_t accepted_count = r->accepted_count;
    set_limit(RLIMIT_NOFILE, 1024);

    await_failure(r, refused, TG_ERROR_SYSTEM, "Too many open files");
    cr_assert_eq(accepted_count, 1);
    cr_assert_lt(clock_reads, r->config.busy_poll_ns ? 50000 : 50);
    AWAIT(r, r->accepted_count == 2);
}

LOOP_TEST(host_limits, thousands_of_streams_share_one_loop)
{
    set_limit(RLIMIT_NOFILE, 4096);
    enum {
        PAIRS = 1500
    };
    static peer *clients[PAIRS];
    for (size_t i = 0; i < PAIRS; i++) {
        int fd;
        clients[i] = rig_pair(r, &fd);
        rig_adopt(r, fd, NULL)->echo = true;
        tg_buf_printf(tg_stream_output(clients[i]->stream), "<%zu>", i);
    }
    for (size_t i = 0; i < PAIRS; i++) {
        char expected[32];
        (void)snprintf(expected, sizeof expected, "<%zu>", i);
        AWAIT(r, tg_bytes_is(tg_buf_bytes(&clients[i]->input), expected));
    }
}
