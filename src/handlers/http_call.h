/* One call of the HTTP handler, as far as HTTP/1.1 and HTTP/2 are alike. Worker only. */
#ifndef TG_HANDLERS_HTTP_CALL_H
#define TG_HANDLERS_HTTP_CALL_H

#include "handlers/http_client.h"
#include "handlers/http_reply.h"

typedef struct tg_http_call tg_http_call;

typedef struct tg_http_protocol {
    /* The call has timed out or is given up. Returns whether it had reached the service. */
    bool (*give_up)(tg_http_call *call);
    /* The call is over: takes it off its connection, and keeps its memory for another. */
    void (*release)(tg_http_call *call);
} tg_http_protocol;

/* Embedded in a protocol's own call. It starts as all zeroes, and serves one call after another. */
struct tg_http_call {
    const tg_http_protocol *protocol;
    tg_http_client *client;
    tg_delivery *delivery; /* NULL between calls */
    uint64_t began_ns;
    tg_bytes unsent; /* of the body */
    tg_buf body;     /* on HTTP/2, the body if the format builds one */
    tg_http_reply reply;
    bool was_cut_off; /* the request has gone out once, and its connection or stream ended */
    /* Set while a reply that came early waits for the rest of the body to go out. */
    tg_timer stall;
    tg_verdict early_verdict;
};

void tg_http_call_begin(tg_http_call *call, const tg_http_protocol *protocol,
                        tg_http_client *client, tg_delivery *delivery);

/* Between calls. */
void tg_http_call_fini(tg_http_call *call);

/* Starts the request and its reply from their beginning. `head` lasts until the client's next
 * request. False if it cannot be made, which finishes the call. */
TG_MUST_USE bool tg_http_call_write_head(tg_http_call *call, tg_bytes *head);

/* Likewise, but for HTTP/1.1: appends the head to `output`, and a body that the format makes is
 * written straight after it. */
TG_MUST_USE bool tg_http_call_write_request(tg_http_call *call, tg_buf *output);

/* Moves the next `length` bytes of the body to `output`. */
void tg_http_call_write_body(tg_http_call *call, tg_buf *output, size_t length);

/* The reply has ended in `state`, which is not TG_REPLY_PARTIAL. That finishes the call, unless the
 * request is still `sending` and has been accepted. */
void tg_http_call_answer(tg_http_call *call, tg_reply_state state, bool sending);

static inline bool tg_http_call_is_answered(const tg_http_call *call)
{
    return tg_timer_is_set(&call->stall);
}

/* Releases the call, and gives its delivery the verdict. */
void tg_http_call_finish(tg_http_call *call, tg_verdict verdict);

/* Releases the call without a verdict, for the other protocol to make. */
tg_delivery *tg_http_call_release(tg_http_call *call);

#endif
