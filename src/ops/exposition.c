#include "ops/exposition.h"

#include <stdlib.h>

struct tg_metric_rows {
    const char *name;
    tg_buf text;
};

void tg_expose_metric(tg_exposition *out, const char *name, const char *type, const char *help)
{
    /* Every route writes its metrics in the same order, so the search starts after the current
     * one. */
    for (size_t tried = 0; tried < out->count; tried++) {
        out->current = (out->current + 1) % out->count;
        if (strcmp(out->metrics[out->current].name, name) == 0)
            return;
    }
    out->current = out->count++;
    out->metrics = tg_realloc(out->metrics, out->count, sizeof *out->metrics);
    out->metrics[out->current] = (struct tg_metric_rows){.name = name};
    tg_buf_printf(&out->metrics[out->current].text, "# HELP %s %s\n# TYPE %s %s\n", name, help,
                  name, type);
}

static void put_label(tg_buf *text, bool is_first, const char *name, const char *value)
{
    tg_buf_printf(text, "%c%s=\"", is_first ? '{' : ',', name);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            tg_buf_append(text, TG_LITERAL("\\"));
        tg_buf_append(text, (tg_bytes){value, 1});
    }
    tg_buf_append(text, TG_LITERAL("\""));
}

void tg_expose_row(tg_exposition *out, const char *suffix, const char *const *labels, double value)
{
    struct tg_metric_rows *rows = &out->metrics[out->current];
    tg_buf_printf(&rows->text, "%s%s", rows->name, suffix);
    if (out->route)
        put_label(&rows->text, true, "route", out->route);
    for (const char *const *label = labels; *label; label += 2)
        put_label(&rows->text, !out->route && label == labels, label[0], label[1]);
    tg_buf_printf(&rows->text, "%s %.15g\n", out->route || *labels ? "}" : "", value);
}

void tg_exposition_finish(tg_exposition *out, tg_buf *text)
{
    for (size_t i = 0; i < out->count; i++) {
        tg_buf_append(text, tg_buf_bytes(&out->metrics[i].text));
        tg_buf_fini(&out->metrics[i].text);
    }
    free(out->metrics);
}
