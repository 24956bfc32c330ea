/* What an HTTP call's ending means. Each function gives the delivery its causes and returns the
 * verdict. Causes are logged, so they quote no body and no query. Worker only. */
#ifndef TG_HANDLERS_HTTP_VERDICT_H
#define TG_HANDLERS_HTTP_VERDICT_H

#include "handlers/http_call.h"

/* `state` is not TG_REPLY_PARTIAL. */
tg_verdict tg_http_judge(const tg_http_call *call, tg_reply_state state);

/* Something answered, but not in `expected`. */
tg_verdict tg_http_judge_other_protocol(const tg_http_call *call, const char *expected);

/* The connection or the stream ended before the reply did, and the service may have read the
 * request. */
tg_verdict tg_http_judge_cut_off(const tg_http_call *call, const char *why);

/* The service ended the connection with an error, and says that it did not process the request. */
tg_verdict tg_http_judge_unread(const tg_http_call *call, const char *why);

/* No connection could be made. If the call was being sent again after a cut-off, it is judged as
 * cut off. */
tg_verdict tg_http_judge_unreachable(const tg_http_call *call, const char *why);

/* The call is given up, for a `reason` from TG_CANCEL_TIMEOUT on. */
tg_verdict tg_http_judge_cancel(const tg_http_call *call, tg_cancel reason, bool connected);

/* The request's head would pass its limit. */
tg_verdict tg_http_judge_oversized(const tg_http_call *call);

#endif
