#include "io/http_head.h"

/* What on_headers_complete returns to make llhttp stop at the end of the head. */
enum {
    STOP_AT_BODY = 2
};

static int on_text(llhttp_t *parser, const char *text, size_t length)
{
    tg_http_head *head = parser->data;
    tg_buf_append(&head->fields, (tg_bytes){text, length});
    return 0;
}

static int on_text_complete(llhttp_t *parser)
{
    return on_text(parser, "", 1);
}

static int on_head_complete(llhttp_t *parser)
{
    tg_http_head *head = parser->data;
    if (parser->status_code / 100 != 1 || parser->status_code == HTTP_STATUS_SWITCHING_PROTOCOLS)
        return STOP_AT_BODY;
    head->fields.len = 0;
    return 0;
}

void tg_http_head_init(tg_http_head *head, llhttp_type_t type)
{
    *head = (tg_http_head){.settings = {
                               .on_header_field = on_text,
                               .on_header_field_complete = on_text_complete,
                               .on_header_value = on_text,
                               .on_header_value_complete = on_text_complete,
                               .on_headers_complete = on_head_complete,
                           }};
    llhttp_init(&head->parser, type, &head->settings);
    head->parser.data = head;
}

void tg_http_head_fini(tg_http_head *head)
{
    tg_buf_fini(&head->fields);
}

tg_layer_status tg_http_head_read(tg_http_head *head, tg_bytes *input, tg_error *error)
{
    const size_t length = TG_MIN(input->len, TG_HTTP_HEAD_MAX - head->size);
    const llhttp_errno_t result = llhttp_execute(&head->parser, input->data, length);
    if (result == HPE_PAUSED_UPGRADE) {
        tg_layer_take(input, (size_t)(llhttp_get_error_pos(&head->parser) - input->data));
        return TG_LAYER_AGAIN;
    }
    head->size += tg_layer_take(input, length).len;
    if (result != HPE_OK)
        tg_fail(error, TG_ERROR_PROTOCOL, "the peer is not speaking HTTP (%s)",
                llhttp_get_error_reason(&head->parser));
    else if (head->size == TG_HTTP_HEAD_MAX)
        tg_fail(error, TG_ERROR_PROTOCOL, "the peer's HTTP head is over %zu KiB",
                TG_HTTP_HEAD_MAX / TG_KIB);
    else
        return TG_LAYER_STARVED;
    return TG_LAYER_FAILED;
}

static tg_bytes next_text(tg_bytes *fields)
{
    const tg_bytes text = tg_layer_take(fields, strnlen(fields->data, fields->len));
    tg_layer_take(fields, 1);
    return text;
}

tg_bytes tg_http_head_field(const tg_http_head *head, const char *name)
{
    for (tg_bytes fields = tg_buf_bytes(&head->fields); fields.len > 0;) {
        const bool found = tg_bytes_is_nocase(next_text(&fields), name);
        const tg_bytes value = next_text(&fields);
        if (found)
            return tg_bytes_trim(value);
    }
    return (tg_bytes){0};
}

bool tg_http_is_word(const char *text)
{
    for (const char *c = text; *c; c++)
        if ((uint8_t)*c <= ' ' || *c == '\x7f')
            return false;
    return *text != '\0';
}
