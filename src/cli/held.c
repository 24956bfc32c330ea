/* `tripgate held` and `tripgate give-up`. The receiver has escaped its texts. */
#include "cli.h"
#include "control.h"
#include "text.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <tripgate/kept.h>

enum {
    PADDING_MAX = 64, /* a longer text is printed whole, and pushes only its own row out of line */
    SELECTOR_TEXT_MAX = 8192,
};

static const struct column {
    const char *title, *key;
    const char *absent; /* shown for no value; if NULL, a column with no values is left out */
} columns[] = {
    {"ROUTE", "route", NULL},      {"ID", "id", "-"},       {"SESSION", "session", NULL},
    {"KIND", "kind", "-"},         {"PLACE", "place", "-"}, {"AGE", "age_ms", "-"},
    {"FAILURES", "failures", "-"}, {"KEPT", "kept", "no"},  {"LAST CAUSE", "cause", NULL},
};
enum {
    COLUMNS = sizeof columns / sizeof *columns
};

/* The title if there is no message. The result may point into `scratch`. */
static const char *cell(const struct column *column, const json_t *message, cli_span *scratch)
{
    if (!message)
        return column->title;
    const json_t *value = cli_status_at(message, column->key);
    if (!json_is_integer(value))
        return json_is_string(value) ? json_string_value(value)
               : column->absent      ? column->absent
                                     : "-";
    if (strcmp(column->key, "age_ms") == 0)
        *scratch = cli_span_of(json_integer_value(value));
    else
        (void)snprintf(scratch->text, sizeof scratch->text, "%lld", json_integer_value(value));
    return scratch->text;
}

static int count_characters(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += ((unsigned char)*text & 0xc0) != 0x80;
    return count;
}

/* 0 if no message has anything to show there. */
static int width_of(const struct column *column, const json_t *messages)
{
    int width = count_characters(column->title);
    bool is_used = column->absent != NULL;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const int own = count_characters(cell(column, message, &(cli_span){0}));
        width = own > width && own <= PADDING_MAX ? own : width;
        is_used = is_used || cli_status_at(message, column->key);
    }
    return is_used ? width : 0;
}

static void print_row(const json_t *message, const int widths[static COLUMNS])
{
    int padding = 0;
    for (size_t i = 0; i < COLUMNS; i++) {
        if (widths[i] == 0)
            continue;
        cli_span scratch;
        const char *text = cell(&columns[i], message, &scratch);
        printf("%*s%s", padding, "", text);
        const int spare = widths[i] - count_characters(text);
        padding = 2 + (spare > 0 ? spare : 0);
    }
    putchar('\n');
}

static void explain_reasons(const json_t *messages)
{
    const char *gap = "\n";
    for (tg_kept reason = TG_KEPT_NOT + 1; reason < TG_KEPT_COUNT; reason++) {
        for (size_t i = 0; i < json_array_size(messages); i++) {
            const char *name = cli_status_text(json_array_get(messages, i), "kept");
            if (strcmp(name, tg_kept_name(reason)) == 0) {
                printf("%s%s: kept because %s.\n", gap, name, tg_kept_explanation(reason));
                gap = "";
                break;
            }
        }
    }
}

static void print_table(const json_t *messages)
{
    int widths[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++)
        widths[i] = width_of(&columns[i], messages);
    print_row(NULL, widths);
    for (size_t i = 0; i < json_array_size(messages); i++)
        print_row(json_array_get(messages, i), widths);
}

static int list(const cli_target *target, const cli_request *request)
{
    char path[48];
    (void)snprintf(path, sizeof path, "/held/%" PRIu64, request->selection.limit);
    tg_error error;
    json_t *answer = cli_control_ask(target, "GET", path, "more", &error);
    if (!answer)
        return cli_report(&error);
    const json_t *messages = cli_status_at(answer, "messages");
    if (request->json) {
        for (size_t i = 0; i < json_array_size(messages); i++)
            cli_print_status_json(json_array_get(messages, i));
    } else if (json_array_size(messages) == 0) {
        puts("No message is running or waiting for another try.");
    } else {
        print_table(messages);
    }
    const long long more = cli_status_number(answer, "more");
    if (more > 0)
        (void)fprintf(request->json ? stderr : stdout,
                      "... and %lld more; raise --limit to see %s\n", more,
                      more == 1 ? "it" : "them");
    if (!request->json)
        explain_reasons(messages);
    json_decref(answer);
    return cli_finish_output();
}

int cli_held(int argc, char **argv)
{
    return cli_with_control(CLI_HELD, argc, argv, list);
}

static void print_outcome(long long count, const char *selector, bool dead_letters)
{
    if (count == 0) {
        if (selector)
            printf("No message that waits for another try has that %s; see tripgate held.\n",
                   selector);
        else
            puts("No message is waiting for another try.");
        printf("If the broker has a matching copy that this receiver has not seen yet, it is %s "
               "when it comes here.\n",
               dead_letters ? "dead-lettered" : "left to an operator");
        return;
    }
    printf("Giving up on %lld message%s, %s.\n"
           "What waits in memory goes now, and copies on the broker go as they return.\n",
           count, count == 1 ? "" : "s",
           dead_letters ? "to be dead-lettered as GaveUp"
                        : "to be reported to the Resolver as failed");
    if (!dead_letters)
        puts("Each session stays blocked until its event is resubmitted or skipped: see tripgate "
             "nimbus blocked.");
}

static int give_up(const cli_target *target, const cli_request *request)
{
    const char *id = request->selection.id, *session = request->selection.session_id;
    if ((id != NULL) + (session != NULL) + (request->kind != NULL) + request->all != 1)
        return cli_report(&(tg_error){
            TG_ERROR_INVALID, "give exactly one of --id ID, --session ID, --kind KIND and --all"});
    const char *selector = id ? "id" : session ? "session" : request->kind ? "kind" : NULL;
    const char *text = id ? id : session ? session : request->kind;
    tg_error error;
    char path[sizeof "/give-up/session/" + 3 * (size_t)SELECTOR_TEXT_MAX] = "/give-up/all";
    if (text) {
        if (strlen(text) > SELECTOR_TEXT_MAX) {
            (void)cli_fail(&error, TG_ERROR_INVALID, "--%s: it is longer than %d bytes", selector,
                           SELECTOR_TEXT_MAX);
            return cli_report(&error);
        }
        char *escaped = curl_easy_escape(NULL, text, 0);
        (void)snprintf(path, sizeof path, "/give-up/%s/%s", selector, escaped ? escaped : "");
        curl_free(escaped);
    }
    json_t *answer = cli_control_ask(target, "POST", path, "covered", &error);
    if (!answer)
        return cli_report(&error);
    if (request->json)
        cli_print_status_json(answer);
    else
        print_outcome(cli_status_number(answer, "covered"), selector,
                      !json_is_false(json_object_get(answer, "dead_letters")));
    json_decref(answer);
    return cli_finish_output();
}

int cli_give_up(int argc, char **argv)
{
    return cli_with_control(CLI_GIVE_UP, argc, argv, give_up);
}
