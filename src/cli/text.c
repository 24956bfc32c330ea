#include "text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

bool cli_fail(tg_error *error, tg_error_code code, const char *format, ...)
{
    tg_error filled = {.code = code};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(filled.text, sizeof filled.text, format, arguments);
    va_end(arguments);
    *error = filled;
    return false;
}

void *cli_resize(void *memory, size_t size)
{
    memory = realloc(memory, size);
    if (!memory) {
        (void)fputs("tripgate: out of memory\n", stderr);
        abort();
    }
    return memory;
}

tg_value cli_string(const char *text)
{
    return text ? (tg_value){TG_TYPE_STRING, .bytes = {text, strlen(text)}} : (tg_value){0};
}

char *cli_json_of(tg_value value)
{
    const size_t size = tg_value_json(value, NULL, 0) + 1;
    char *json = cli_resize(NULL, size);
    (void)tg_value_json(value, json, size);
    return json;
}

/* `bare` leaves out a string's quotes, and the backslash before a quote within it. */
static void print(FILE *out, tg_value value, bool bare)
{
    char *json = cli_json_of(value);
    bare = bare && json[0] == '"';
    const char *end = json + strlen(json) - bare;
    for (const char *c = json + bare; c < end;) {
        uint32_t point = 0;
        const size_t control = tg_text_control((tg_bytes){c, (size_t)(end - c)}, &point);
        if (control > 0) {
            (void)fprintf(out, "\\u%04x", point);
            c += control;
            continue;
        }
        if (bare && c[0] == '\\' && c[1] != '"')
            (void)putc_unlocked(*c, out);
        c += bare && c[0] == '\\';
        (void)putc_unlocked(*c++, out);
    }
    free(json);
}

void cli_print_json(FILE *out, tg_value value)
{
    print(out, value, false);
}

void cli_print_text(FILE *out, tg_value value)
{
    print(out, value, true);
}
