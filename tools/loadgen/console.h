/* Line commands on standard input, each answered with a line of JSON. The loop's thread. */
#ifndef LOADGEN_CONSOLE_H
#define LOADGEN_CONSOLE_H

#include "report.h"

typedef struct lg_console lg_console;

lg_console *lg_console_new(tg_loop *loop, const lg_parts *parts);

/* Free the broker first: it borrows error conditions from the console. NULL is allowed. */
void lg_console_free(lg_console *console);

#endif
