#include "handlers/http2_fields.h"

#include <criterion/criterion.h>
#include <stdio.h>

static tg_http_target *target;
static tg_http2_fields fields;
static tg_buf head, listing;

static void set_up(void)
{
    target = tg_http_target_new(TG_LITERAL("http://localhost/"), &(tg_builtin_config){0}, NULL);
    tg_http2_fields_init(&fields, target);
}

static void tear_down(void)
{
    tg_http2_fields_fini(&fields);
    tg_http_target_free(target);
    tg_buf_fini(&head);
    tg_buf_fini(&listing);
}

TestSuite(http2_fields, .init = set_up, .fini = tear_down);

/* The fields for these lines: NAME=VALUE if it may be indexed, and else NAME~VALUE. */
static const char *read_lines(const char *lines)
{
    head.len = listing.len = 0;
    tg_buf_printf(&head, "%.*s%s\r\n", TG_BYTES_ARGS(tg_buf_bytes(&target->head)), lines);
    tg_http2_fields_read(&fields, tg_buf_bytes(&head));
    for (size_t i = fields.fixed_count; i < fields.count; i++) {
        const nghttp2_nv *field = &fields.items[i];
        tg_buf_printf(&listing, "%.*s%c%.*s;", (int)field->namelen, (const char *)field->name,
                      field->flags & NGHTTP2_NV_FLAG_NO_INDEX ? '~' : '=', (int)field->valuelen,
                      (const char *)field->value);
    }
    return listing.data;
}

Test(http2_fields, only_the_first_value_under_a_name_is_indexed)
{
    cr_assert_str_eq(read_lines("Id: 1\r\nIdle: \r\nKind: a: b\r\n"), "id=1;idle=;kind=a: b;");
    cr_assert_str_eq(read_lines("Id: 12\r\nIdle: x\r\nKind: a: b\r\n"), "id~12;idle~x;kind=a: b;");
    cr_assert_str_eq(read_lines("Kind: \r\nI: 1\r\nId: 1\r\nId: 2\r\n"), "kind~;i=1;id=1;id~2;");
}

Test(http2_fields, what_nghttp2_borrows_outlives_the_head)
{
    (void)read_lines("Kind: a\r\n");
    const nghttp2_nv field = fields.items[fields.fixed_count];
    (void)read_lines("Sort: b\r\nKind: c\r\n");
    tg_buf_fini(&head);
    cr_assert_eq(field.flags, NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE);
    cr_assert_arr_eq(field.name, "kind", 4);
    cr_assert_arr_eq(field.value, "a", 1);
}

Test(http2_fields, past_the_limits_a_field_is_copied_and_not_indexed)
{
    char line[4096];
    (void)snprintf(line, sizeof line, "Long: %04000d\r\n", 0);
    cr_assert_arr_eq(read_lines(line), "Long~0000", 9);
    for (unsigned i = 0; i < TG_HTTP2_KNOWN_MAX; i++) {
        (void)snprintf(line, sizeof line, "N%u: v\r\n", i);
        cr_assert_not_null(strstr(read_lines(line), "=v;"));
    }
    cr_assert_str_eq(read_lines("More: v\r\nN7: v\r\n"), "More~v;n7=v;");
    cr_assert_eq(fields.items[fields.fixed_count].flags, NGHTTP2_NV_FLAG_NO_INDEX);
}
