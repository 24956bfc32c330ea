/* Reading a Service Bus entity page by page.
 *
 * The top 16 bits of a sequence number are its partition. A partitioned entity answers a peek from
 * any partition that has a message at or past the number asked for. A peek from message 5 of
 * partition 0 may thus be answered from partition 3, although partition 0 has more. So each
 * partition has its own cursor, and is asked for repeatedly before it counts as finished. */
#include "client/core.h"
#include "servicebus/wire.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    PAGE_MAX = 250, /* the broker's own limit */
    PARTITIONS_MAX = 256,
    PATIENCE_LEAST = 10,
};

typedef struct partition {
    int64_t next; /* the sequence number to go on from */
    bool is_through;
} partition;

typedef struct browser {
    tg_filter *filter;
    tg_browse_fn visit;
    void *context;
    uint64_t seen, selected;
    bool is_stopped;
    bool has_news; /* the latest page had a message that we had not seen */
    size_t count;
    partition partitions[PARTITIONS_MAX]; /* rising; the first is that of the starting number */
} browser;

/* NULL if there is no room for another. */
static partition *partition_of(browser *self, int64_t number)
{
    const int64_t wanted = tg_sb_partition(number);
    partition *place = self->partitions, *const end = place + self->count;
    while (place < end && tg_sb_partition(place->next) < wanted)
        place++;
    if (place < end && tg_sb_partition(place->next) == wanted)
        return place;
    if (self->count++ == PARTITIONS_MAX)
        return NULL;
    memmove(place + 1, place, (size_t)(end - place) * sizeof *place);
    *place = (partition){.next = number};
    return place;
}

static bool consider(browser *self, const tg_message *message, int64_t from)
{
    const tg_selection *wanted = self->filter->wanted;
    const int64_t number = tg_sb_stamps_of(message).sequence_number;
    partition *place = number >= from ? partition_of(self, number) : NULL;
    if (!place)
        return false;
    if (number < place->next || place->is_through)
        return true;
    self->has_news = true;
    self->seen++;
    place->is_through = number == INT64_MAX ||
                        tg_sb_partition(number + 1) != tg_sb_partition(number) ||
                        (wanted->to_sequence && number > wanted->to_sequence);
    if (place->is_through)
        return true;
    place->next = number + 1;
    const bool selected = tg_filter_takes(self->filter, message);
    self->selected += selected;
    self->is_stopped = !self->visit(message, number, selected, self->context) ||
                       (selected && self->selected == wanted->limit);
    return true;
}

static bool fetch(tg_client_reply *page, const char *address, int64_t from, uint64_t count,
                  tg_error *error)
{
    tg_client *client = page->client;
    if (!tg_client_may_go_on(client, error) || !tg_client_connect(client, error))
        return false;
    const tg_sb_caller caller = {.done = tg_client_reply_take, .context = page};
    tg_sb_call *call = tg_sb_peek(tg_client_management(client, address), &caller, from,
                                  (int32_t)count, (tg_bytes){0});
    tg_error why;
    return tg_client_await_call(page, call, &why) ||
           tg_fail(error, why.code, "cannot peek at %s: %s", address, why.text);
}

static bool read_page(browser *self, tg_items items, int64_t from, tg_error *error)
{
    bool is_readable = false;
    self->has_news = false;
    for (tg_value item;
         !self->is_stopped && self->count <= PARTITIONS_MAX && tg_items_next(&items, &item);) {
        tg_message message = {0};
        if (tg_message_parse(&message, tg_value_find(item, "message").bytes, NULL))
            is_readable |= consider(self, &message, from);
        tg_message_fini(&message);
    }
    return (is_readable && self->count <= PARTITIONS_MAX) ||
           tg_fail(error, TG_ERROR_PROTOCOL,
                   "the messages from sequence number %" PRId64 " on are malformed", from);
}

/* A partition counts as finished after this many pages in a row with nothing new. If the broker
 * picks at random among the partitions that could answer, n pages for each of them give up too soon
 * once in e^n times. Every message runs that risk, so n grows by one as their number doubles. About
 * one listing in 100,000 is then incomplete, however long it is. */
static size_t patience(const browser *self, size_t at)
{
    size_t pages = PATIENCE_LEAST;
    for (uint64_t seen = self->seen; seen > 0; seen /= 2)
        pages++;
    return pages * (self->count - at);
}

bool tg_client_browse(tg_client *client, const char *address, int64_t from, tg_filter *filter,
                      tg_browse_fn visit, void *context, tg_error *error)
{
    browser self = {filter, visit, context, .count = 1, .partitions = {{.next = from}}};
    tg_client_reply page = {.client = client};
    const uint64_t limit = filter->wanted->limit;
    /* The broker charges for each message shown, so a small limit starts with a small page. */
    uint64_t size = limit > 0 ? TG_MIN(limit, PAGE_MAX) : PAGE_MAX;
    bool ok = true;
    for (size_t at = 0, misses = 0; ok && !self.is_stopped && at < self.count;) {
        if (self.partitions[at].is_through || misses >= patience(&self, at)) {
            at++;
            misses = 0;
            continue;
        }
        const int64_t next = self.partitions[at].next;
        ok = fetch(&page, address, next, size, error);
        const tg_items items = tg_value_items(page.result);
        if (!ok || items.left == 0) /* no partition has any from there on */
            break;
        ok = read_page(&self, items, next, error);
        misses = self.has_news ? 0 : misses + 1;
        size = self.has_news ? TG_MIN(4 * size, PAGE_MAX) : 1;
    }
    tg_buf_fini(&page.storage);
    return ok;
}
