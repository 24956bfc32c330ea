/* A call's messages as a JSON array, and the reply that gives some of them a verdict of their own.
 * No I/O; worker only. */
#ifndef TG_HANDLERS_BATCH_JSON_H
#define TG_HANDLERS_BATCH_JSON_H

#include "base/json_reader.h"
#include "handlers/metadata.h"

enum {
    TG_RESULTS_MAX = 4 * 1024 * 1024 /* bytes in a reply */
};

/* Appends the array. False, with nothing appended and a cause on the
 * call, if a message's metadata is too large; the verdict is then TG_DEAD_LETTER. */
TG_MUST_USE bool tg_batch_append_json(tg_buf *out, tg_delivery *call, tg_metadata_choice shown,
                                      bool json_bodies);

/* Gives each message that `{"results":[...]}` names its verdict, and returns TG_COMPLETE, as it
 * does for an empty reply or other JSON. For a malformed reply it sets no verdict, and returns
 * TG_RETRY with a cause on the call. */
tg_verdict tg_batch_read_results(tg_delivery *call, tg_bytes reply);

/* For the reply to a call that was no batch, of which the start is enough. A handler that names an
 * exception took the message for an array, and has not handled it: that is TG_RETRY, with a cause
 * on the call. Any other reply is TG_COMPLETE. */
tg_verdict tg_batch_refuse_results(tg_delivery *call, tg_bytes reply);

/* Describes the reply of a protocol that names its members and verdicts differently, such as
 * Dapr. */
typedef struct tg_results_form {
    const char *list, *index, *verdict; /* the members' names */
    bool (*parse_verdict)(tg_bytes name, tg_verdict *verdict);
    /* Reads any details for the item from `result`, its whole JSON object, and returns the item's
     * verdict. */
    tg_verdict (*explain)(tg_delivery *item, tg_verdict verdict, tg_bytes result);
    bool names_all; /* a message that the reply leaves out is retried */
} tg_results_form;

tg_verdict tg_batch_read_results_as(const tg_results_form *form, tg_delivery *call, tg_bytes reply);

#endif
