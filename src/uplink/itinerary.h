/* Where one core dials next: which of the broker's hosts, and which virtual host on it. A round
 * tries each host once, without a pause, and only its failure as a whole is reported. No I/O; owner
 * core only. */
#ifndef TG_UPLINK_ITINERARY_H
#define TG_UPLINK_ITINERARY_H

#include "uplink/destination.h"

typedef struct tg_itinerary {
    tg_amqp_guide guide;
    const tg_destination *destination; /* may be replaced by one to the same hosts */
    size_t host;                       /* the one to dial */
    char *peer;                        /* for the log; its text changes in place */

    /* Private. */
    tg_log *log;
    const char *virtual_host; /* as the user gave it, or NULL */
    char *prefixed_name;      /* with "vhost:" before it; NULL if it has that already, or is NULL */
    bool uses_prefix, knows_product, was_misspelt;
    tg_amqp_redirect followed; /* all zeroes unless a redirect chose `host` */
    size_t failures, detours;  /* of this round */
    tg_error round;
} tg_itinerary;

/* The arguments must outlive it. `virtual_host` may be NULL. */
void tg_itinerary_init(tg_itinerary *itinerary, const tg_destination *destination,
                       const char *virtual_host, tg_log *log);
void tg_itinerary_fini(tg_itinerary *itinerary);

#endif
