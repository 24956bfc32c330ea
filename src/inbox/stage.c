#include "inbox/stage.h"

#include "brokers/broker.h"
#include "brokers/copy.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct inbox_stage {
    tg_stage stage;
    tg_inbox *inbox;
    bool ignores_case; /* of addresses, as the broker does */
    tg_list spares;
    tg_buf endpoint;
} inbox_stage;

/* The stage's data for a delivery, if it has an id that the inbox takes. */
typedef struct visit {
    tg_inbox_ticket ticket;
    inbox_stage *stage;
    tg_delivery *delivery;
    tg_list node;
} visit;

/* Each source has its own ids: two subscriptions to one topic both get every message. A retry copy
 * counts as coming from where its original did. The text lasts until the next call. */
static const char *endpoint_of(inbox_stage *self, const tg_delivery *delivery)
{
    const tg_bytes origin = tg_copy_original_entity(&delivery->message, delivery->source);
    tg_buf *name = &self->endpoint;
    name->len = 0;
    char *out = tg_buf_reserve(name, origin.len + 1);
    for (size_t i = self->ignores_case && tg_bytes_starts_with(origin, "/"); i < origin.len; i++)
        *out++ =
            (char)(self->ignores_case ? tolower((unsigned char)origin.data[i]) : origin.data[i]);
    *out = '\0';
    return name->data;
}

static void checked(tg_inbox_ticket *ticket, bool duplicate)
{
    const visit *current = TG_CONTAINER_OF(ticket, visit, ticket);
    tg_delivery *delivery = current->delivery;
    if (duplicate) {
        tg_inbox_note_duplicate(&current->stage->stage, delivery);
        tg_stage_carry_out(delivery, TG_ACTION_COMPLETE);
    } else {
        tg_stage_pass(delivery);
    }
}

static void end_visit(inbox_stage *self, tg_delivery *delivery)
{
    visit *ended = *tg_stage_data(delivery);
    tg_inbox_release(self->inbox, &ended->ticket);
    tg_list_prepend(&self->spares, &ended->node);
    *tg_stage_data(delivery) = NULL;
}

static void screen(tg_stage *stage, tg_delivery *delivery)
{
    inbox_stage *self = TG_CONTAINER_OF(stage, inbox_stage, stage);
    if (delivery->defect != TG_DEFECT_NONE) {
        tg_stage_pass(delivery);
        return;
    }
    tg_list *spare = tg_list_pop(&self->spares);
    visit *begun = *tg_stage_data(delivery) =
        spare ? TG_CONTAINER_OF(spare, visit, node) : TG_NEW(visit);
    begun->stage = self;
    begun->delivery = delivery;
    begun->ticket.answered = checked;
    const tg_value id = tg_delivery_id(delivery);
    if (!tg_inbox_check(self->inbox, &begun->ticket, endpoint_of(self, delivery), &id, 1)) {
        end_visit(self, delivery);
        tg_stage_pass(delivery);
    }
}

static void recorded(tg_inbox_ticket *ticket, bool duplicate)
{
    (void)duplicate;
    tg_stage_carry_out(TG_CONTAINER_OF(ticket, visit, ticket)->delivery, TG_ACTION_COMPLETE);
}

static bool record_success(inbox_stage *self, tg_delivery *delivery)
{
    visit *current = *tg_stage_data(delivery);
    if (!current || delivery->verdict != TG_COMPLETE)
        return false;
    const tg_value id = tg_delivery_id(delivery);
    current->ticket.answered = recorded;
    return tg_inbox_record(self->inbox, &current->ticket, endpoint_of(self, delivery), &id, 1);
}

static void conclude(tg_stage *stage, tg_delivery *delivery, tg_action action)
{
    inbox_stage *self = TG_CONTAINER_OF(stage, inbox_stage, stage);
    if (action == TG_ACTION_COMPLETE && record_success(self, delivery)) {
        tg_stage_begin_storing(delivery);
        return;
    }
    /* A message with the same id may succeed while this one backs off, so the claim is released and
     * the next try checks the inbox again. */
    if (*tg_stage_data(delivery)) {
        end_visit(self, delivery);
        tg_stage_unscreen(delivery);
    }
    tg_stage_carry_out(delivery, action);
}

/* The handler finished after the lock or the link was lost. The broker will deliver the message
 * again, so recording a success now keeps the handler from seeing it twice. */
static void orphaned(tg_stage *stage, tg_delivery *delivery)
{
    (void)record_success(TG_CONTAINER_OF(stage, inbox_stage, stage), delivery);
}

static void ended(tg_stage *stage, tg_delivery *delivery, tg_fate fate)
{
    (void)fate;
    end_visit(TG_CONTAINER_OF(stage, inbox_stage, stage), delivery);
}

tg_stage *tg_inbox_stage_new(const tg_policy *policy, tg_inbox *inbox)
{
    inbox_stage *self = TG_NEW(inbox_stage);
    self->stage =
        (tg_stage){.screen = screen, .conclude = conclude, .orphaned = orphaned, .ended = ended};
    self->inbox = inbox;
    self->ignores_case = tg_broker_for(policy)->ignores_case;
    tg_list_init(&self->spares);
    return &self->stage;
}

void tg_inbox_stage_free(tg_stage *stage)
{
    if (!stage)
        return;
    inbox_stage *self = TG_CONTAINER_OF(stage, inbox_stage, stage);
    for (tg_list *node; (node = tg_list_pop(&self->spares));)
        free(TG_CONTAINER_OF(node, visit, node));
    tg_buf_fini(&self->endpoint);
    free(self);
}
