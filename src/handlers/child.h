/* One process of a handler's command, watched from a core's loop. What it prints is logged, and its
 * answers come on descriptor 3. Owner core only; events come from the loop, never within a call. */
#ifndef TG_HANDLERS_CHILD_H
#define TG_HANDLERS_CHILD_H

#include "handlers/command.h"

#include <signal.h>

enum {
    TG_CHILD_DESCRIPTORS = 3 /* that we keep for each: its exit, output and answers */
};

typedef struct tg_child tg_child;

typedef struct tg_child_events {
    void (*started)(tg_child *child); /* may be NULL */
    /* A line of descriptor 3 that is not blank, trimmed, and borrowed for the call. */
    void (*answered)(tg_child *child, tg_bytes line);
    /* The last event, after every answer. The child may be freed or started again. */
    void (*ended)(tg_child *child);
    /* If set, the child has no descriptor 3, and its standard output comes here in place of
     * answers. */
    void (*printed)(tg_child *child, tg_bytes bytes);
} tg_child_events;

/* What one core's children share. Fill in the first five fields and zero the rest. */
typedef struct tg_parent {
    const tg_command *command;
    const tg_child_events *events;
    tg_loop *loop;
    tg_sched *sched;
    tg_log *log;
    uint64_t log_period_end_ns;
    uint32_t lines_logged, lines_dropped;
} tg_parent;

typedef struct tg_child_pipe {
    tg_child *child;
    int fd;
    tg_watch *watch;
    tg_buf line; /* the start of an unfinished line */
} tg_child_pipe;

/* All zeroes before its first start. */
struct tg_child {
    tg_parent *parent;
    bool running; /* from `started` until `ended` */
    bool killed;
    const char *offence, *offence_text; /* from tg_child_punish(); else NULL */
    pid_t pid; /* 0 if it could not be started, and then `error` says why */
    tg_error error;
    siginfo_t end;

    /* Used by the spawner's thread until `started`. */
    int input_fd;
    tg_bytes input;
    const char *const *variables;
    tg_job spawn;
    tg_mail spawned;

    int pid_fd;
    tg_child_pipe output, answers;
    tg_buf last_words;
    size_t recent_bytes;
    uint64_t recent_until_ns;
};

/* Its standard input is `input_fd` or, if that is -1, a file that holds `input`. The arguments are
 * borrowed until the first event. */
void tg_child_start(tg_child *child, tg_parent *parent, int input_fd, tg_bytes input,
                    const char *const *variables);

/* Kills the child and its process group. Any time before `ended`, which still follows. */
void tg_child_kill(tg_child *child);

/* Kills the child for misbehaving. `kind` and `text` are static, and become the cause of the
 * failure. */
void tg_child_punish(tg_child *child, const char *kind, const char *text);

/* Output so far no longer counts towards the flood limit, and is not quoted if the child fails. */
static inline void tg_child_forget_output(tg_child *child)
{
    child->recent_bytes = child->last_words.len = 0;
}

/* After `ended`: the verdict that its end stands for, and that end in words. */
typedef struct tg_child_ending {
    tg_verdict verdict;
    char kind[16];
    char text[640];
} tg_child_ending;

tg_child_ending tg_child_describe_end(const tg_child *child);

static inline bool tg_child_exited(const tg_child *child)
{
    return child->pid && !child->offence && child->end.si_code == CLD_EXITED;
}

static inline bool tg_child_succeeded(const tg_child *child)
{
    return tg_child_exited(child) && child->end.si_status == 0;
}

/* After `ended`. */
void tg_child_fini(tg_child *child);

#endif
