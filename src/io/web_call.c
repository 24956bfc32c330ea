#include "io/web_call.h"

#include <stdlib.h>
#include <tripgate/version.h>

void tg_web_call_prepare(void)
{
    /* Never undone: a name lookup that we have stopped waiting for may still be in libcurl. */
    TG_ASSERT(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
}

void tg_web_call_configure(CURL *curl, const tg_url *proxy, const char *ca_file)
{
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tripgate/" TG_VERSION);
    curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* or a hung name lookup would be waited for */
    if (ca_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, (char *)NULL);
    }
    if (!proxy)
        return;
    char *authority = tg_url_authority(proxy->host, proxy->port);
    curl_easy_setopt(curl, CURLOPT_PROXY, authority);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, ""); /* an option outranks the environment */
    free(authority);
    if (proxy->user) {
        curl_easy_setopt(curl, CURLOPT_PROXYUSERNAME, proxy->user);
        curl_easy_setopt(curl, CURLOPT_PROXYPASSWORD, proxy->password);
    }
}

uint64_t tg_web_call_retry_after_ns(CURL *curl)
{
    const curl_off_t longest_s = 300;
    curl_off_t pause_s = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &pause_s);
    return pause_s > 0 ? (uint64_t)TG_MIN(pause_s, longest_s) * TG_SECOND : 0;
}

CURLcode tg_web_call_perform(CURL *curl, int stop_fd)
{
    CURLM *multi = curl_multi_init();
    if (!multi)
        return CURLE_FAILED_INIT;
    curl_multi_add_handle(multi, curl);
    struct curl_waitfd stop = {.fd = stop_fd, .events = CURL_WAIT_POLLIN};
    int count = 0;
    while (!stop.revents && curl_multi_perform(multi, &count) == CURLM_OK && count > 0)
        if (curl_multi_poll(multi, &stop, 1, 1000, NULL) != CURLM_OK)
            break;
    const CURLMsg *done = curl_multi_info_read(multi, &count);
    const CURLcode result = done ? done->data.result : CURLE_ABORTED_BY_CALLBACK;
    curl_multi_remove_handle(multi, curl);
    curl_multi_cleanup(multi);
    return result;
}
