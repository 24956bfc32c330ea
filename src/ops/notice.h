/* What a webhook is told, and how each kind of webhook wants it. Any thread. */
#ifndef TG_OPS_NOTICE_H
#define TG_OPS_NOTICE_H

#include "base/bytes.h"

typedef enum tg_notice_form {
    TG_NOTICE_JSON, /* NimBus's */
    TG_NOTICE_SLACK,
    TG_NOTICE_TEAMS,
    TG_NOTICE_FORMS,
} tg_notice_form;

typedef enum tg_severity {
    TG_SEVERITY_INFORMATION = 0,
    TG_SEVERITY_ERROR = 2,
    TG_SEVERITY_CRITICAL = 3,
} tg_severity;

/* Texts are any bytes. Those after `event_id` are empty where they do not apply. */
typedef struct tg_notice {
    tg_severity severity;
    char title[320], message[2048], event_id[320];
    char event_type[256], message_id[256], correlation_id[256], error[1024];
} tg_notice;

/* Appends the request's body, in which no text acts as markup or as a mention. */
void tg_notice_write(const tg_notice *notice, tg_notice_form form, tg_buf *out);

#endif
