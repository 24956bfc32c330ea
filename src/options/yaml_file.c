/* Any value may be a secret, so no error here quotes one. */
#include "options/yaml_file.h"

#include "base/secret.h"
#include "base/secret_file.h"
#include "base/units.h"

#include <stdarg.h>
#include <stdio.h>

#define FILE_MAX TG_MIB
#define STANDARD_TAG "tag:yaml.org,2002:"

enum {
    DEPTH_MAX = 16,     /* of nesting, and of merges within merges */
    ANCHORS_MAX = 4096, /* libyaml searches them one by one */
    VISITS_MAX = 200000,
    BYTES_PER_VISIT = 128,
};

static bool fail_at(const tg_yaml *yaml, size_t line, const char *text, tg_error *error)
{
    return tg_fail(error, TG_ERROR_INVALID, "%s:%zu: %s", yaml->path, line + 1, text);
}

bool tg_yaml_fail(const tg_yaml *yaml, const yaml_node_t *node, tg_error *error, const char *format,
                  ...)
{
    char text[sizeof error->text];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return fail_at(yaml, node->start_mark.line, text, error);
}

static bool read_file(const char *path, tg_buf *contents, tg_error *error)
{
    const int failure = tg_secret_file_load(path, FILE_MAX, contents);
    if (failure)
        return tg_fail(error, TG_ERROR_INVALID, "cannot read %s: %s", path, tg_errno_text(failure));
    return contents->len <= FILE_MAX || tg_fail(error, TG_ERROR_INVALID, "%s is longer than %s",
                                                path, tg_size_text(FILE_MAX).text);
}

static void begin_parsing(yaml_parser_t *parser, tg_bytes text)
{
    TG_ASSERT(yaml_parser_initialize(parser));
    yaml_parser_set_input_string(parser, (const unsigned char *)text.data, text.len);
}

static void end_parsing(yaml_parser_t *parser)
{
    explicit_bzero(parser->raw_buffer.start,
                   (size_t)(parser->raw_buffer.end - parser->raw_buffer.start));
    explicit_bzero(parser->buffer.start, (size_t)(parser->buffer.end - parser->buffer.start));
    yaml_parser_delete(parser);
}

/* A hint about a tab, a no-break space or a Markdown fence, at or before the line where libyaml
 * failed. NULL if there is none. */
static const char *find_stray(tg_bytes text, size_t last_line)
{
    const char *stray = NULL;
    bool is_indent = true;
    for (size_t i = 0, line = 0; i < text.len && line <= last_line; i++) {
        const tg_bytes rest = {text.data + i, text.len - i};
        if (line == last_line && is_indent && text.data[i] == '\t')
            stray = "indent with spaces, not tabs";
        else if (is_indent && tg_bytes_starts_with(rest, "```"))
            stray = "remove the ``` lines of Markdown";
        else if (line + 1 >= last_line && tg_bytes_starts_with(rest, ":\xc2\xa0"))
            stray = "a colon here or just above has a no-break space after it: type a plain one";
        is_indent = text.data[i] == '\n' || (is_indent && text.data[i] == ' ');
        line += text.data[i] == '\n';
    }
    return stray;
}

static bool fail_syntax(const tg_yaml *yaml, const yaml_parser_t *parser, tg_bytes text,
                        tg_error *error)
{
    TG_ASSERT(parser->error != YAML_MEMORY_ERROR);
    size_t line = parser->problem_mark.line;
    const char *stray = find_stray(text, line);
    tg_error cause;
    if (parser->error == YAML_READER_ERROR) {
        for (size_t i = 0; i < TG_MIN(parser->problem_offset, text.len); i++)
            line += text.data[i] == '\n';
        tg_fail(&cause, TG_ERROR_INVALID, "%s: save the file as UTF-8 text", parser->problem);
    } else if (stray) {
        tg_fail(&cause, TG_ERROR_INVALID, "bad YAML: %s", stray);
    } else if (parser->context) {
        tg_fail(&cause, TG_ERROR_INVALID, "bad YAML: %s, %s from line %zu", parser->problem,
                parser->context, parser->context_mark.line + 1);
    } else {
        tg_fail(&cause, TG_ERROR_INVALID, "bad YAML: %s", parser->problem);
    }
    return fail_at(yaml, line, cause.text, error);
}

typedef struct extent {
    unsigned depth, anchors, documents;
} extent;

static const char *check_node(extent *seen, const yaml_char_t *anchor, const yaml_char_t *tag)
{
    seen->documents += seen->depth == 0;
    if (seen->documents > 1)
        return "a second document begins here: the file takes one";
    if (anchor && ++seen->anchors > ANCHORS_MAX)
        return "there are more than 4096 anchors";
    if (tag && !tg_bytes_starts_with(tg_bytes_of((const char *)tag), STANDARD_TAG "str"))
        return "tags are not supported: put quotes around a value that begins with !";
    return NULL;
}

/* Returns what is wrong, or NULL. */
static const char *check_event(extent *seen, yaml_event_t *event)
{
    const char *problem = NULL;
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        if (memchr(event->data.scalar.value, '\0', event->data.scalar.length))
            problem = "a value has a zero byte";
        else if (seen->depth > 0 || event->data.scalar.length > 0) /* not a final "---" */
            problem = check_node(seen, event->data.scalar.anchor, event->data.scalar.tag);
        explicit_bzero(event->data.scalar.value, event->data.scalar.length);
        return problem;
    case YAML_SEQUENCE_START_EVENT:
        problem =
            check_node(seen, event->data.sequence_start.anchor, event->data.sequence_start.tag);
        break;
    case YAML_MAPPING_START_EVENT:
        problem = check_node(seen, event->data.mapping_start.anchor, event->data.mapping_start.tag);
        break;
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
        seen->depth--;
        return NULL;
    default:
        return NULL;
    }
    return ++seen->depth > DEPTH_MAX ? "the nesting is deeper than 16" : problem;
}

/* libyaml's loader has no limits, so its events are looked through first. */
static bool check_extent(const tg_yaml *yaml, tg_bytes text, tg_error *error)
{
    yaml_parser_t parser;
    begin_parsing(&parser, text);
    extent seen = {0};
    bool valid = true;
    for (bool ended = false; valid && !ended;) {
        yaml_event_t event;
        valid = yaml_parser_parse(&parser, &event) || fail_syntax(yaml, &parser, text, error);
        const char *problem = check_event(&seen, &event);
        valid = valid && (!problem || fail_at(yaml, event.start_mark.line, problem, error));
        ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    end_parsing(&parser);
    return valid && (seen.documents > 0 || fail_at(yaml, 0, "the file has no settings", error));
}

const yaml_node_t *tg_yaml_load(tg_yaml *yaml, const char *path, tg_error *error)
{
    *yaml = (tg_yaml){.path = path};
    tg_buf contents = {0};
    bool loaded =
        read_file(path, &contents, error) && check_extent(yaml, tg_buf_bytes(&contents), error);
    if (loaded) {
        yaml_parser_t parser;
        begin_parsing(&parser, tg_buf_bytes(&contents));
        loaded = yaml_parser_load(&parser, &yaml->document) ||
                 fail_syntax(yaml, &parser, tg_buf_bytes(&contents), error);
        end_parsing(&parser);
    }
    tg_secret_buf_fini(&contents);
    return loaded ? yaml_document_get_root_node(&yaml->document) : NULL;
}

void tg_yaml_fini(tg_yaml *yaml)
{
    for (yaml_node_t *node = yaml->document.nodes.start; node != yaml->document.nodes.top; node++) {
        if (node->type == YAML_SCALAR_NODE)
            explicit_bzero(node->data.scalar.value, node->data.scalar.length);
    }
    yaml_document_delete(&yaml->document);
}

const yaml_node_t *tg_yaml_item(tg_yaml *yaml, const yaml_node_t *node, size_t index)
{
    if (node->type != YAML_SEQUENCE_NODE)
        return index == 0 ? node : NULL;
    const yaml_node_item_t *items = node->data.sequence.items.start;
    return index < (size_t)(node->data.sequence.items.top - items)
               ? yaml_document_get_node(&yaml->document, items[index])
               : NULL;
}

bool tg_yaml_spend(tg_yaml *yaml, const yaml_node_t *node, tg_error *error)
{
    yaml->visits += 1 + tg_yaml_text(node).len / BYTES_PER_VISIT;
    return yaml->visits <= VISITS_MAX ||
           tg_yaml_fail(yaml, node, error, "with its aliases, the file has more than %d values",
                        VISITS_MAX);
}

static bool is_plain(const yaml_node_t *node, const char *word)
{
    return tg_bytes_is_nocase(tg_yaml_text(node), word) &&
           node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

bool tg_yaml_is_null(const yaml_node_t *node)
{
    return is_plain(node, "null") || is_plain(node, "~");
}

typedef struct walk {
    tg_yaml *yaml;
    tg_yaml_pair_fn visit;
    void *context;
    tg_error *error;
} walk;

// NOLINTNEXTLINE(misc-no-recursion): no deeper than DEPTH_MAX
static bool walk_mapping(const walk *self, const yaml_node_t *mapping, unsigned depth)
{
    tg_yaml *yaml = self->yaml;
    if (mapping->type != YAML_MAPPING_NODE)
        return tg_yaml_fail(yaml, mapping, self->error, "expected lines of the form KEY: VALUE");
    if (depth == DEPTH_MAX)
        return tg_yaml_fail(yaml, mapping, self->error, "<< is nested deeper than %d", DEPTH_MAX);
    const yaml_node_t *merged = NULL;
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&yaml->document, pair->key);
        const yaml_node_t *value = yaml_document_get_node(&yaml->document, pair->value);
        if (key->type != YAML_SCALAR_NODE)
            return tg_yaml_fail(yaml, key, self->error, "a key must be a name");
        const bool merges = is_plain(key, "<<");
        if (merges && merged)
            return tg_yaml_fail(yaml, key, self->error, "<< is given twice: write <<: [*a, *b]");
        if (merges)
            merged = value;
        else if (!tg_yaml_spend(yaml, key, self->error) ||
                 !self->visit(key, value, depth > 0, self->context, self->error))
            return false;
    }
    const yaml_node_t *next = NULL;
    for (size_t i = 0; merged && (next = tg_yaml_item(yaml, merged, i)); i++) {
        if (!tg_yaml_spend(yaml, next, self->error) || !walk_mapping(self, next, depth + 1))
            return false;
    }
    return true;
}

bool tg_yaml_each_pair(tg_yaml *yaml, const yaml_node_t *mapping, tg_yaml_pair_fn visit,
                       void *context, tg_error *error)
{
    return walk_mapping(&(walk){yaml, visit, context, error}, mapping, 0);
}
