/* Most bodies are JSON themselves, with a quote in every few bytes, so a branch for each quote
 * would cost more than all other work on the message. Text goes 16 bytes at a time instead:
 * the bytes that need a backslash make a bit mask, and the mask picks the shuffle that inserts
 * them.
 *
 * An occasional non-ASCII character, a "stray", is written as an escape, since Node decodes a text
 * that is all ASCII several times faster, and one such character would slow a whole batch. Text
 * that is full of them stays as it is, or it would grow threefold. */
#include "base/json_string.h"

#include "base/json_reader.h"
#include "base/simd.h"
#include "base/utf8.h"

enum {
    HALF = TG_BLOCK / 2,
    PIECE = 256 * TG_BLOCK, /* input bytes for which output space is reserved at once */
    SHORT = 2 * TG_BLOCK,   /* ids, names and the like, which are quicker without blocks */
    GROWTH_MAX = sizeof "\\u0000" - 1,
    BYTES_PER_STRAY = 32, /* at most one stray is escaped per this many bytes of text */
};

/* The letter that follows the backslash, for the control characters that have one. */
static const tg_block letters = {0, 0, 0, 0, 0, 0, 0, 0, 'b', 't', 'n', 0, 'f', 'r', 0, 0};

typedef struct source {
    tg_bytes text;
    size_t at;
    size_t strays_left;
} source;

static char *put_utf16_unit(char *out, uint32_t unit)
{
    *out++ = '\\';
    *out++ = 'u';
    for (int shift = 12; shift >= 0; shift -= 4)
        *out++ = "0123456789abcdef"[unit >> shift & 0xf];
    return out;
}

static char *put_escape(char *out, uint32_t point)
{
    if (point <= 0xffff)
        return put_utf16_unit(out, point);
    out = put_utf16_unit(out, 0xd800 + ((point - 0x10000) >> 10));
    return put_utf16_unit(out, 0xdc00 + (point & 0x3ff));
}

/* Escapes whole characters until `from->at` reaches `end`, and returns the end of the output; NULL
 * if they are not UTF-8. It may write a block more than it keeps. */
typedef char *escape_fn(char *out, source *from, size_t end);

static char *escape_bytewise(char *out, source *from, size_t end)
{
    const tg_bytes text = from->text;
    size_t at = from->at;
    for (size_t size; at < end; at += size) {
        uint32_t point;
        size = tg_utf8_read(text, at, &point);
        if (size == 0)
            return NULL;
        if (size > 1 && from->strays_left == 0) {
            for (size_t i = 0; i < size; i++)
                *out++ = text.data[at + i];
        } else if (size == 1 && point >= ' ') {
            *out = '\\';
            out += point == '"' || point == '\\';
            *out++ = (char)point;
        } else if (point < TG_BLOCK && letters[point]) {
            *out++ = '\\';
            *out++ = (char)letters[point];
        } else {
            from->strays_left -= size > 1;
            out = put_escape(out, point);
        }
    }
    from->at = at;
    return out;
}

static escape_fn *escape_piece = escape_bytewise;

#if defined(__x86_64__) || defined(__AARCH64EL__)

#ifdef __x86_64__
#include <tmmintrin.h>
#define SHUFFLES __attribute__((target("ssse3")))

static bool can_shuffle(void)
{
    __builtin_cpu_init();
    return __builtin_cpu_supports("ssse3");
}

SHUFFLES static inline tg_block shuffle(tg_block bytes, tg_block order)
{
    return (tg_block)_mm_shuffle_epi8((__m128i)bytes, (__m128i)order);
}
#else
#define SHUFFLES

static bool can_shuffle(void)
{
    return true;
}

static inline tg_block shuffle(tg_block bytes, tg_block order)
{
    return (tg_block)vqtbl1q_u8((uint8x16_t)bytes, (uint8x16_t)order);
}
#endif

/* Indexed by the mask of the 8 bytes to escape. The shuffle's input is those 8 bytes and then 8
 * backslashes; `orders` puts a backslash before each marked byte, and `lengths` is the output's. */
static tg_block orders[1 << HALF];
static uint8_t lengths[1 << HALF];

SHUFFLES static inline char *put_block(char *out, tg_block bytes, unsigned marks)
{
    typedef uint64_t halves __attribute__((vector_size(TG_BLOCK)));
    const halves both = (halves)bytes, backslashes = (halves)((tg_block){0} + '\\');
    const unsigned low = marks & 0xff, high = marks >> HALF;
    const tg_block first =
        shuffle((tg_block)__builtin_shufflevector(both, backslashes, 0, 2), orders[low]);
    const tg_block second =
        shuffle((tg_block)__builtin_shufflevector(both, backslashes, 1, 3), orders[high]);
    memcpy(out, &first, TG_BLOCK);
    out += lengths[low];
    memcpy(out, &second, TG_BLOCK);
    return out + lengths[high];
}

SHUFFLES static inline unsigned marks_of(tg_block bytes)
{
    return tg_block_top_bits((bytes == '"') | (bytes == '\\'));
}

/* No control character. The bytes are signed, so non-ASCII bytes fail the test too. */
SHUFFLES static inline bool is_usual(tg_block bytes)
{
    return tg_block_top_bits(bytes < ' ') == 0;
}

/* `bytes` are the next of the text. Some are control characters, or beyond ASCII. */
SHUFFLES __attribute__((noinline)) static char *escape_unusual(char *out, tg_block bytes,
                                                               source *from)
{
    const tg_block unusual = bytes < ' ';
    const tg_block named = shuffle(letters, bytes) & (bytes >= 0) & (bytes < TG_BLOCK);
    if (tg_block_top_bits(unusual & (named == 0)))
        return escape_bytewise(out, from, from->at + TG_BLOCK);
    from->at += TG_BLOCK;
    return put_block(out, (bytes & ~unusual) | named, marks_of(bytes) | tg_block_top_bits(unusual));
}

SHUFFLES static char *escape_blockwise(char *out, source *from, size_t end)
{
    const char *text = from->text.data;
    size_t at = from->at;
    while (at + TG_BLOCK <= end) {
        const tg_block bytes = tg_block_at(text + at);
        if (TG_LIKELY(is_usual(bytes))) {
            out = put_block(out, bytes, marks_of(bytes));
            at += TG_BLOCK;
            continue;
        }
        from->at = at;
        out = escape_unusual(out, bytes, from);
        if (!out)
            return NULL;
        at = from->at;
    }
    from->at = at;
    return escape_bytewise(out, from, end);
}

__attribute__((constructor)) static void prepare_shuffles(void)
{
    for (unsigned marks = 0; marks < TG_COUNT_OF(orders); marks++) {
        for (unsigned i = 0; i < HALF; i++) {
            if (marks >> i & 1)
                orders[marks][lengths[marks]++] = HALF;
            orders[marks][lengths[marks]++] = (int8_t)i;
        }
    }
    if (can_shuffle())
        escape_piece = escape_blockwise;
}

#endif

/* Copies up to SHORT bytes, until one needs more than that, and returns how many. */
static inline size_t copy_plain(char *out, tg_bytes text)
{
    const size_t limit = TG_MIN(text.len, SHORT);
    size_t at = 0;
    for (int8_t byte;
         at < limit && (byte = (int8_t)text.data[at]) >= ' ' && byte != '"' && byte != '\\'; at++)
        out[at] = (char)byte;
    return at;
}

bool tg_json_append_string(tg_buf *out, tg_bytes text)
{
    const size_t start = out->len;
    char *quote = tg_buf_reserve(out, SHORT + 2);
    *quote = '"';
    const size_t copied = copy_plain(quote + 1, text);
    out->len += 1 + copied;
    for (source from = {text, copied, text.len / BYTES_PER_STRAY}; from.at < text.len;) {
        const size_t length = TG_MIN(text.len - from.at, PIECE);
        const char *end =
            escape_piece(tg_buf_reserve(out, GROWTH_MAX * length + 2 * (size_t)TG_BLOCK), &from,
                         from.at + length);
        if (TG_UNLIKELY(!end)) {
            out->len = start;
            return false;
        }
        out->len = (size_t)(end - out->data);
    }
    out->data[out->len++] = '"';
    return true;
}

/* In JSON, a character beyond ASCII can only be within a string, where its escape means the same.
 */
bool tg_json_append_value(tg_buf *out, tg_bytes text)
{
    tg_json json = tg_json_of(text);
    const tg_bytes value = tg_json_skip(&json);
    if (tg_json_finish(&json) != TG_JSON_FINE)
        return false;
    const size_t start = out->len;
    size_t at = 0;
    for (size_t strays_left = value.len / BYTES_PER_STRAY; strays_left > 0; strays_left--) {
        const size_t ascii = tg_ascii_length((tg_bytes){value.data + at, value.len - at});
        tg_buf_append(out, (tg_bytes){value.data + at, ascii});
        at += ascii;
        uint32_t point;
        const size_t size = at < value.len ? tg_utf8_read(value, at, &point) : 0;
        if (size == 0)
            break;
        out->len =
            (size_t)(put_escape(tg_buf_reserve(out, 2 * (size_t)GROWTH_MAX), point) - out->data);
        at += size;
    }
    const tg_bytes rest = {value.data + at, value.len - at};
    const bool is_valid = tg_utf8_is_valid(rest);
    tg_buf_append(out, rest);
    out->len = is_valid ? out->len : start;
    return is_valid;
}
