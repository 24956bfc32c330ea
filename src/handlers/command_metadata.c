#include "handlers/command_metadata.h"

/* Leaves out a value that has a zero byte: a variable cannot hold that, and cutting the value would
 * falsify it. */
static void add_variable(tg_strings *variables, const char *prefix, tg_bytes name, tg_value value)
{
    tg_buf text = {0};
    tg_buf_printf(&text, "%s%.*s=", prefix, TG_BYTES_ARGS(name));
    if (value.type != TG_TYPE_NULL &&
        tg_append_value(&text, tg_value_text, value, TG_METADATA_VARIABLE_MAX) &&
        !memchr(text.data, '\0', text.len))
        tg_strings_add(variables, tg_buf_bytes(&text));
    tg_buf_fini(&text);
}

static void add_named(tg_strings *variables, const char *name, tg_value value)
{
    add_variable(variables, name, (tg_bytes){0}, value);
}

/* Shells drop a variable whose name has anything but letters, digits and underscores. */
static bool is_shell_word(tg_value name)
{
    for (size_t i = 0; i < name.bytes.len; i++) {
        const char byte = name.bytes.data[i];
        const int letter = byte | 0x20;
        if (byte != '_' && (byte < '0' || byte > '9') && (letter < 'a' || letter > 'z'))
            return false;
    }
    return tg_value_is_bytes(name);
}

bool tg_metadata_add_variables(tg_strings *variables, const tg_metadata *metadata)
{
    tg_buf json = {0};
    tg_buf_append(&json, TG_LITERAL("TRIPGATE_METADATA="));
    const bool fits =
        tg_metadata_append_json(&json, metadata, 0) && json.len <= TG_METADATA_VARIABLE_MAX;
    if (fits)
        tg_strings_add(variables, tg_buf_bytes(&json));
    tg_buf_fini(&json);
    if (!fits)
        return false;

    tg_fact_sheet facts;
    tg_facts_read(&facts, metadata);
    for (uint32_t left = facts.shown; left;) {
        const tg_fact fact = tg_facts_take(&left);
        add_named(variables, tg_fact_names[fact].variable, facts.values[fact]);
    }

    tg_properties properties = tg_properties_of(metadata, &facts);
    for (tg_value key, value; tg_properties_next(&properties, &key, &value);)
        if (is_shell_word(key))
            add_variable(variables, "TRIPGATE_PROPERTY_", key.bytes, value);
    const tg_bytes parent = tg_trace_parent(&properties.trace);
    if (parent.len)
        add_named(variables, "TRACEPARENT", tg_string_value(parent));
    if (parent.len && properties.trace.state.len)
        add_named(variables, "TRACESTATE", tg_string_value(properties.trace.state));
    variables->items =
        (char **)tg_realloc((void *)variables->items, variables->count + 1, sizeof(char *));
    variables->items[variables->count] = NULL;
    return true;
}
