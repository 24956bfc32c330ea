/* A YAML file as a tree of bounded size and depth, by libyaml. One thread at a time. */
#ifndef TG_OPTIONS_YAML_FILE_H
#define TG_OPTIONS_YAML_FILE_H

#include "base/bytes.h"

#include <yaml.h>

typedef struct tg_yaml {
    const char *path;
    yaml_document_t document;
    size_t visits; /* bounded, as aliases can expand a small file enormously */
} tg_yaml;

/* Returns the root; NULL on failure, which includes an empty file. `path` must outlive the tree.
 * Call tg_yaml_fini(), which wipes it, after a failure too. */
TG_MUST_USE const yaml_node_t *tg_yaml_load(tg_yaml *yaml, const char *path, tg_error *error);
void tg_yaml_fini(tg_yaml *yaml);

/* Fails with "FILE:LINE: " before the text. */
TG_PRINTF(4)
bool tg_yaml_fail(const tg_yaml *yaml, const yaml_node_t *node, tg_error *error, const char *format,
                  ...);

/* `key` is a scalar. It is `merged` if it comes from a mapping that `<<` names. */
typedef bool (*tg_yaml_pair_fn)(const yaml_node_t *key, const yaml_node_t *value, bool merged,
                                void *context, tg_error *error);

/* Visits a mapping's own pairs, and then those that it merges, the stronger first. */
TG_MUST_USE bool tg_yaml_each_pair(tg_yaml *yaml, const yaml_node_t *mapping, tg_yaml_pair_fn visit,
                                   void *context, tg_error *error);

/* A sequence's item; any other node counts as a sequence of itself. NULL past the last. */
const yaml_node_t *tg_yaml_item(tg_yaml *yaml, const yaml_node_t *node, size_t index);

/* Counts a value against the limit on the file's size with its aliases expanded. False past that
 * limit. */
TG_MUST_USE bool tg_yaml_spend(tg_yaml *yaml, const yaml_node_t *node, tg_error *error);

/* `null` or `~`, without quotes. */
bool tg_yaml_is_null(const yaml_node_t *node);

/* Absent unless the node is a scalar. The text is zero-terminated. */
static inline tg_bytes tg_yaml_text(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE
               ? (tg_bytes){(const char *)node->data.scalar.value, node->data.scalar.length}
               : (tg_bytes){0};
}

#endif
