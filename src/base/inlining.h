/* Inlining hints for the path that every message takes, which crosses many files. Link-time
 * optimization joins its TG_HOT steps into one function, and leaves TG_COLD and TG_APART steps as
 * calls. */
#ifndef TG_BASE_INLINING_H
#define TG_BASE_INLINING_H

/* On a function's definition. */
#define TG_HOT inline __attribute__((always_inline))
#define TG_COLD __attribute__((cold, noinline)) /* rare, such as a failure */
#define TG_APART __attribute__((noinline))      /* common, but not for every kind of handler */

#endif
