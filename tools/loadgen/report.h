/* What the program says about its parts, as JSON and for people. The loop's thread. The caller owns
 * each json_t that is returned. */
#ifndef LOADGEN_REPORT_H
#define LOADGEN_REPORT_H

#include "dependency.h"

#include <jansson.h>

/* Each is NULL under a command that does not have it. */
typedef struct lg_parts {
    broker *broker;
    lg_ledger *ledger;
    lg_dependency *dependency;
} lg_parts;

json_t *lg_report_stats(const lg_parts *parts);
json_t *lg_report_messages(const broker_entity *entity);

/* Untrusted bytes as a JSON string; a placeholder if they are not UTF-8. */
json_t *lg_report_text(tg_bytes text);

/* Writes one line to standard output, and releases `value`. */
void lg_report_print(json_t *value);

/* The ledger, on standard output. */
void lg_report_result(const lg_parts *parts, bool json);

#endif
