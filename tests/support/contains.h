/* Criterion checks that one string is part of another. */
#ifndef TG_TEST_CONTAINS_H
#define TG_TEST_CONTAINS_H

#include <criterion/criterion.h>
#include <string.h>

#define assert_contains(text, part)                                                                \
    cr_assert(strstr(text, part) != NULL, "\"%s\" is not in \"%s\"", part, text)
#define expect_contains(text, part)                                                                \
    cr_expect(strstr(text, part) != NULL, "\"%s\" is not in \"%s\"", part, text)

#endif
