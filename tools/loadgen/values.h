/* Readers for the values of flags. Each fills in `field`, whose type is given, or says why not. */
#ifndef LOADGEN_VALUES_H
#define LOADGEN_VALUES_H

#include "settings.h"

typedef bool lg_reader(void *field, const char *text, tg_error *error);

lg_reader lg_read_text;     /* const char *, borrowed */
lg_reader lg_read_path;     /* char *, owned */
lg_reader lg_read_count;    /* uint64_t */
lg_reader lg_read_count32;  /* uint32_t */
lg_reader lg_read_rate;     /* uint64_t */
lg_reader lg_read_size;     /* uint64_t */
lg_reader lg_read_duration; /* uint64_t */
lg_reader lg_read_period;   /* uint64_t; "off" is TG_NEVER */
lg_reader lg_read_skew;     /* int64_t milliseconds */
lg_reader lg_read_address;  /* lg_address */
lg_reader lg_read_backend;  /* tg_io_backend */
lg_reader lg_read_rights;   /* unsigned */
lg_reader lg_read_outage;   /* lg_script */

/* These add to a list in the lg_settings that `field` points to. */
lg_reader lg_read_key;
lg_reader lg_read_queue;
lg_reader lg_read_session_queue;
lg_reader lg_read_nimbus_endpoint;
lg_reader lg_read_subscription;
lg_reader lg_read_session_subscription;

#endif
