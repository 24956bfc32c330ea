#include "nimbus/dead_letter.h"

#include "brokers/copy.h"
#include "nimbus/job.h"

#include <stdlib.h>

struct tg_nimbus_letter {
    tg_nimbus endpoint; /* as much of one as outbound.c reads */
    tg_nimbus_job job;
    tg_error fault;
};

static const char *flaw_of(tg_nimbus_letter *letter)
{
    tg_nimbus_inbound *in = &letter->job.in;
    if (!tg_nimbus_inbound_read(in, &letter->job.delivery->message, &letter->fault))
        return letter->fault.text;
    const bool is_event = in->kind == TG_NIMBUS_EVENT || in->kind == TG_NIMBUS_RETRY ||
                          in->kind == TG_NIMBUS_RESUBMISSION;
    return is_event ? tg_nimbus_inbound_flaw(in) : "it is a NimBus request with no event to handle";
}

tg_nimbus_letter *tg_nimbus_letter_open(const tg_policy *policy, tg_sched *sched,
                                        tg_delivery *delivery)
{
    const tg_message *message = &delivery->message;
    if (delivery->defect != TG_DEFECT_NONE || !strchr(delivery->source, '/'))
        return NULL;
    char *topic = tg_bytes_dup((tg_bytes){delivery->source, strcspn(delivery->source, "/")});
    const tg_bytes to = tg_message_property(message, "To").bytes;
    const bool is_addressed =
        tg_bytes_is_nocase(to, topic) && tg_message_property(message, "MessageType").bytes.data;
    if (!is_addressed && !tg_bytes_is_nocase(tg_bytes_of(policy->nimbus_endpoint), topic)) {
        free(topic);
        return NULL;
    }
    if (is_addressed) /* which shows the name's letter case */
        memcpy(topic, to.data, to.len);

    tg_nimbus_letter *letter = tg_calloc_aligned(1, sizeof *letter);
    letter->endpoint =
        (tg_nimbus){.stage.host.sched = sched, .policy = policy, .proven_name = topic};
    tg_nimbus_job *job = &letter->job;
    job->nimbus = &letter->endpoint;
    job->delivery = delivery;
    job->began_ns = sched->now_ns;
    const char *flaw = flaw_of(letter);
    if (flaw) {
        tg_delivery_mark_unreadable(delivery, flaw);
        return letter;
    }
    const tg_value id = tg_copy_original_id(message); /* a replay is a copy, with a new id */
    if (id.type == TG_TYPE_STRING)
        job->in.message_id = id.bytes;
    tg_nimbus_unwrap(&job->event, &job->in, message, policy->event_type_property);
    delivery->presented = &job->event.message;
    return letter;
}

const char *tg_nimbus_letter_topic(const tg_nimbus_letter *letter)
{
    return letter->endpoint.proven_name;
}

void tg_nimbus_letter_report(tg_nimbus_letter *letter, tg_buf *out)
{
    tg_nimbus_job *job = &letter->job;
    const tg_verdict verdict = job->delivery->verdict;
    job->response = verdict == TG_COMPLETE  ? TG_RESPONSE_RESOLUTION
                    : verdict == TG_HANDOFF ? TG_RESPONSE_PENDING_HANDOFF
                                            : TG_RESPONSE_DISCARD;
    /* A retry or a resubmission that was dead-lettered has left its session blocked. */
    const bool lifts_block = job->in.kind != TG_NIMBUS_EVENT && verdict != TG_HANDOFF;
    tg_nimbus_write(job, lifts_block ? TG_DO_ASK_TO_RELEASE : TG_DO_RESPOND, out);
}

void tg_nimbus_letter_free(tg_nimbus_letter *letter)
{
    if (!letter)
        return;
    tg_nimbus_inbound_fini(&letter->job.in);
    tg_buf_fini(&letter->job.event.storage);
    free(letter->endpoint.proven_name);
    free(letter);
}
