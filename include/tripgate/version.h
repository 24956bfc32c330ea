/* The version of these headers, and of the library that is loaded. */
#ifndef TRIPGATE_VERSION_H
#define TRIPGATE_VERSION_H

#include <tripgate/types.h>

/* The build reads the version from these three lines. */
#define TG_VERSION_MAJOR 0
#define TG_VERSION_MINOR 2
#define TG_VERSION_PATCH 0

/* For comparisons: #if TG_VERSION_NUMBER >= TG_MAKE_VERSION(0, 2, 0) */
#define TG_MAKE_VERSION(major, minor, patch) ((major) << 16 | (minor) << 8 | (patch))
#define TG_VERSION_NUMBER TG_MAKE_VERSION(TG_VERSION_MAJOR, TG_VERSION_MINOR, TG_VERSION_PATCH)

/* A string literal: "MAJOR.MINOR.PATCH". */
#define TG_VERSION TG_VERSION_TEXT_(TG_VERSION_MAJOR, TG_VERSION_MINOR, TG_VERSION_PATCH)
#define TG_VERSION_TEXT_(major, minor, patch) TG_VERSION_QUOTE_(major, minor, patch)
#define TG_VERSION_QUOTE_(major, minor, patch) #major "." #minor "." #patch

/* TG_VERSION and TG_VERSION_NUMBER as the library was built. Any thread. */
TG_API const char *tg_version(void);
TG_API int tg_version_number(void);

#endif
