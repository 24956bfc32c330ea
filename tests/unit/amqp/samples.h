/* Encoded AMQP for the codec's tests: written out in hex, or drawn at random. */
#ifndef TG_TESTS_CODEC_SAMPLES_H
#define TG_TESTS_CODEC_SAMPLES_H

#include "amqp/message.h"
#include "base/random.h"

/* Pairs of hex digits and 'quoted text', with spaces ignored. The bytes end where their allocation
 * does, so that the sanitizer sees any read past them. They last until the next call. */
tg_bytes hex(const char *text);

/* A copy that is held likewise. */
tg_bytes fenced(tg_bytes bytes);

/* The value as JSON, which has been checked to parse. It lasts until the next call. */
const char *json_of(tg_value value);

/* A well-formed value in any encoding, with containers up to `depth` deep. */
void random_value(tg_random *random, tg_buf *out, unsigned depth);

/* A well-formed message with any of the sections. */
void random_message(tg_random *random, tg_buf *out);

/* Overwrites, removes or nudges a few bytes. */
void mutate(tg_random *random, tg_buf *bytes);

#endif
