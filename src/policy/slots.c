#include "policy/slots.h"

#include <pthread.h>
#include <stdlib.h>

/* With fewer slots than cores that have work, they take turns of about this long. */
#define TURN_NS (100 * TG_MILLISECOND)

typedef struct account {
    uint32_t slots, kept;
    uint32_t total;   /* as of its last report */
    bool is_summoned; /* asked to report again; just once, as a stalled core never answers */
} account;

struct tg_slot_ledger {
    pthread_mutex_t lock;
    unsigned cores;
    const _Atomic uint32_t *most;
    bool is_tuned;
    tg_tuner tuner;
    _Atomic uint32_t total;
    unsigned first;
    uint64_t turn_ends_ns;
    uint32_t *wants, *parts;
    account *accounts;
};

/* Scarce slots fill every want up to the level. Spare ones bring every core up to it. */
static uint32_t part_at(uint32_t level, uint32_t want, bool is_scarce)
{
    return is_scarce ? TG_MIN(want, level) : TG_MAX(want, level);
}

static uint64_t sum_at(uint32_t level, unsigned cores, const uint32_t *wants, bool is_scarce)
{
    uint64_t sum = 0;
    for (unsigned core = 0; core < cores; core++)
        sum += part_at(level, wants[core], is_scarce);
    return sum;
}

void tg_slots_divide(uint32_t total, unsigned cores, const uint32_t *wants, unsigned first,
                     uint32_t *parts)
{
    const bool is_scarce = sum_at(0, cores, wants, false) > total;
    uint32_t level = 0;
    for (uint32_t too_high = total + 1; too_high - level > 1;) {
        const uint32_t middle = level + (too_high - level) / 2;
        *(sum_at(middle, cores, wants, is_scarce) <= total ? &level : &too_high) = middle;
    }
    uint64_t left = total - sum_at(level, cores, wants, is_scarce);
    for (unsigned i = 0; i < cores; i++) {
        const unsigned core = (first + i) % cores;
        parts[core] = part_at(level + (left > 0), wants[core], is_scarce);
        left -= parts[core] - part_at(level, wants[core], is_scarce);
    }
}

tg_slot_ledger *tg_slot_ledger_new(unsigned cores, const _Atomic uint32_t *most,
                                   uint32_t tuned_from)
{
    tg_slot_ledger *ledger = TG_NEW(tg_slot_ledger);
    *ledger = (tg_slot_ledger){.cores = cores,
                               .most = most,
                               .is_tuned = tuned_from > 0,
                               .wants = tg_calloc(cores, sizeof(uint32_t)),
                               .parts = tg_calloc(cores, sizeof(uint32_t)),
                               .accounts = tg_calloc(cores, sizeof(account))};
    pthread_mutex_init(&ledger->lock, NULL);
    tg_tuner_init(&ledger->tuner, tuned_from, *most);
    ledger->total = ledger->tuner.limit;
    for (unsigned core = 0; core < cores; core++) /* so a slow starter keeps its share */
        ledger->wants[core] = TG_WANTS_ALL;
    return ledger;
}

void tg_slot_ledger_free(tg_slot_ledger *ledger)
{
    pthread_mutex_destroy(&ledger->lock);
    free(ledger->wants);
    free(ledger->parts);
    free(ledger->accounts);
    free(ledger);
}

uint32_t tg_slot_ledger_total(const tg_slot_ledger *ledger)
{
    const uint32_t most = *ledger->most;
    const uint32_t total = ledger->total;
    return ledger->is_tuned ? TG_MIN(total, most) : most;
}

static uint32_t tune(tg_slot_ledger *ledger, const tg_slot_report *report)
{
    tg_tuner *tuner = &ledger->tuner;
    tg_tuner_set_most(tuner, *ledger->most, report->now_ns);
    if (ledger->accounts[report->core].total == tuner->limit)
        tg_tuner_note(tuner, report->load, report->now_ns);
    return tuner->limit;
}

/* A turn begins only once its core holds the slot, or another core's long call could use it up. */
static void take_turns(tg_slot_ledger *ledger, uint64_t now_ns)
{
    bool is_awaited = false;
    for (unsigned core = 0; core < ledger->cores; core++) {
        if (ledger->parts[core] > 0 && ledger->accounts[core].slots == 0)
            return;
        is_awaited |= ledger->parts[core] == 0 && ledger->wants[core] > 0;
    }
    if (!is_awaited || now_ns < ledger->turn_ends_ns)
        return;
    ledger->turn_ends_ns = now_ns + TURN_NS;
    while (ledger->parts[ledger->first++ % ledger->cores] == 0) {
    }
    ledger->first %= ledger->cores;
}

static uint32_t may_use(const tg_slot_ledger *ledger, unsigned core, uint64_t all_held)
{
    const account *own = &ledger->accounts[core];
    const uint64_t others = all_held - own->slots - own->kept;
    const uint32_t total = ledger->total;
    return (uint32_t)TG_MIN(ledger->parts[core], total - TG_MIN(others, total));
}

static uint64_t count_held(const tg_slot_ledger *ledger)
{
    uint64_t held = 0;
    for (unsigned core = 0; core < ledger->cores; core++)
        held += ledger->accounts[core].slots + ledger->accounts[core].kept;
    return held;
}

tg_slot_grant tg_slot_ledger_report(tg_slot_ledger *ledger, const tg_slot_report *report)
{
    pthread_mutex_lock(&ledger->lock);
    if (ledger->accounts[report->core].total > 0)
        take_turns(ledger, report->now_ns);
    const uint32_t total = ledger->is_tuned ? tune(ledger, report) : *ledger->most;
    ledger->total = total;
    ledger->wants[report->core] = report->wants;
    tg_slots_divide(total, ledger->cores, ledger->wants, ledger->first, ledger->parts);

    const uint32_t slots = may_use(ledger, report->core, count_held(ledger));
    tg_slot_grant grant = {slots, report->in_use - TG_MIN(slots, report->in_use),
                           .cut_ns = ledger->tuner.cut_ns};
    ledger->accounts[report->core] = (account){grant.slots, grant.kept, total, false};
    const uint64_t held = count_held(ledger);
    for (unsigned core = 0; core < ledger->cores; core++) {
        account *other = &ledger->accounts[core];
        if (other->total == 0 || other->is_summoned)
            continue;
        other->is_summoned = other->total != total || other->slots != may_use(ledger, core, held);
        grant.concerns_others |= other->is_summoned;
    }
    pthread_mutex_unlock(&ledger->lock);
    return grant;
}
