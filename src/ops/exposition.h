/* Prometheus's text format. The format needs all rows of a metric together, but we produce them
 * route by route. So rows are buffered for each metric, and joined at the end. One thread at a
 * time. */
#ifndef TG_OPS_EXPOSITION_H
#define TG_OPS_EXPOSITION_H

#include "base/bytes.h"

/* All zeroes is empty. */
typedef struct tg_exposition {
    const char *route; /* labels the rows that follow, unless it is NULL */
    struct tg_metric_rows *metrics;
    size_t count, current;
} tg_exposition;

/* The rows that follow are this metric's. `name` is static. */
void tg_expose_metric(tg_exposition *out, const char *name, const char *type, const char *help);

/* `labels` are names and values by turns, and then NULL. Values are UTF-8 with no line end. */
void tg_expose_row(tg_exposition *out, const char *suffix, const char *const *labels, double value);
#define TG_LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define TG_NO_LABELS ((const char *const[]){NULL})

/* Appends every metric to `text`, and frees the buffers. */
void tg_exposition_finish(tg_exposition *out, tg_buf *text);

#endif
