/* What every call through libcurl has in common. Any thread that may block. */
#ifndef TG_IO_WEB_CALL_H
#define TG_IO_WEB_CALL_H

#include "base/url.h"

#include <curl/curl.h>

/* Before a thread that makes calls is started. It may be repeated. */
void tg_web_call_prepare(void);

/* Whether a refusal with this HTTP status is worth another try. */
static inline bool tg_web_status_may_pass(long status)
{
    return status == 408 || status == 429 || status >= 500;
}

/* Sets what does not depend on the request. `ca_file` may be NULL. Without `proxy`, libcurl follows
 * HTTPS_PROXY, NO_PROXY and their like. */
void tg_web_call_configure(CURL *curl, const tg_url *proxy, const char *ca_file);

/* curl_easy_perform(), except that it stops with CURLE_ABORTED_BY_CALLBACK as soon as `stop_fd` is
 * readable. */
CURLcode tg_web_call_perform(CURL *curl, int stop_fd);

/* The pause that the reply asked for, up to five minutes; 0 for none. */
uint64_t tg_web_call_retry_after_ns(CURL *curl);

#endif
