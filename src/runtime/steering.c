/* Watching and steering one route. */
#include "base/abi.h"
#include "runtime/route.h"

#include <inttypes.h>
#include <time.h>

enum {
    CONCURRENCY_MAX = 65536,
    INQUIRY_WAIT_MS = 1000,
};

void tg_receiver_status_sized(tg_receiver *receiver, tg_status *status, size_t status_size)
{
    const tg_status reading = tg_monitor_read(&receiver->monitor, tg_receiver_now(receiver));
    _Static_assert(TG_VERDICT_COUNT <= TG_COUNT_OF(reading.verdicts), "tg_status has no room");
    _Static_assert(TG_KEPT_COUNT <= TG_COUNT_OF(reading.kept_by_reason), "tg_status has no room");
    tg_abi_copy(status, status_size, &reading, sizeof reading);
}

static bool have_all_answered(const tg_team *team, uint64_t inquiry)
{
    for (const tg_seat *seat = team->seats; seat < team->seats + team->cores; seat++) {
        if (tg_counter_read(&seat->stats.pulse_ns) != 0 && seat->inquiries_answered < inquiry)
            return false;
    }
    return true;
}

void tg_receiver_held(tg_receiver *receiver, tg_held_fn visit, void *context)
{
    tg_team *team = receiver->team;
    const uint64_t inquiry = ++team->inquiries;
    tg_team_announce(team);
    for (int ms = 0; ms < INQUIRY_WAIT_MS && !have_all_answered(team, inquiry); ms++)
        nanosleep(&(struct timespec){.tv_nsec = TG_MILLISECOND}, NULL);
    tg_register_list(team->kept, visit, context, tg_receiver_now(receiver));
}

uint64_t tg_receiver_give_up(tg_receiver *receiver, tg_selector selector, const char *text)
{
    static const char *const words[] = {"", " with the id ", " in session ", " of the kind "};
    if (selector > TG_SELECT_KIND || (selector != TG_SELECT_ALL && !text))
        return 0;
    const uint64_t count =
        tg_team_give_up(receiver->team, selector, text, tg_receiver_now(receiver));
    tg_route_announce(receiver, TG_LOG_WARNING, "gave_up",
                      tg_format("An operator gave up on %" PRIu64 " message%s%s%.512s", count,
                                count == 1 ? "" : "s", words[selector],
                                selector == TG_SELECT_ALL ? "" : text));
    return count;
}

void tg_receiver_pause(tg_receiver *receiver)
{
    if (!atomic_exchange(&receiver->team->paused, true))
        tg_route_announce(receiver, TG_LOG_WARNING, "paused", tg_strdup("Paused on request"));
    tg_team_announce(receiver->team);
}

void tg_receiver_resume(tg_receiver *receiver)
{
    if (atomic_exchange(&receiver->team->paused, false))
        tg_route_announce(receiver, TG_LOG_INFO, "resumed", tg_strdup("Resumed on request"));
    tg_team_announce(receiver->team);
}

bool tg_receiver_set_concurrency(tg_receiver *receiver, uint32_t concurrency, tg_error *error)
{
    tg_team *team = receiver->team;
    if (concurrency < team->cores || concurrency > CONCURRENCY_MAX)
        return tg_fail(error, TG_ERROR_INVALID,
                       "the concurrency must be from %u, one for each core in use, to %d",
                       team->cores, CONCURRENCY_MAX);
    if (!tg_route_make_room(receiver, concurrency, error))
        return false;
    const uint32_t before = atomic_exchange(&team->concurrency, concurrency);
    if (before != concurrency)
        tg_route_announce(receiver, TG_LOG_INFO, "concurrency_changed",
                          tg_format("Changed the %s from %u to %u on request",
                                    team->policy->tunes_concurrency
                                        ? "most that the concurrency may reach"
                                        : "concurrency",
                                    before, concurrency));
    tg_team_announce(team);
    return true;
}
