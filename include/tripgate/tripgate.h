/* tripgate: an AMQP 1.0 receiver with a circuit breaker. Start with receiver.h; types.h has
 * the rules that hold for every header. */
#ifndef TRIPGATE_TRIPGATE_H
#define TRIPGATE_TRIPGATE_H

#include <tripgate/client.h>
#include <tripgate/config.h>
#include <tripgate/flags.h>
#include <tripgate/nimbus.h>
#include <tripgate/receiver.h>
#include <tripgate/router.h>
#include <tripgate/status.h>
#include <tripgate/version.h>

#endif
