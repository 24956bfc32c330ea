/* Which errors are worth another try. */
#include <tripgate/types.h>

/* No default, so that the compiler asks about each new code. */
bool tg_error_is_retriable(const tg_error *error)
{
    switch (error->code) {
    case TG_ERROR_SYSTEM:
    case TG_ERROR_DNS:
    case TG_ERROR_NETWORK:
    case TG_ERROR_TIMEOUT:
    case TG_ERROR_DISABLED:
    case TG_ERROR_THROTTLED:
    case TG_ERROR_LOCKED:
    case TG_ERROR_LOCK_LOST:
    case TG_ERROR_BROKER:
        return true;
    case TG_ERROR_INVALID:
    case TG_ERROR_TLS:
    case TG_ERROR_CREDENTIALS:
    case TG_ERROR_RIGHTS:
    case TG_ERROR_NOT_FOUND:
    case TG_ERROR_NOT_ALLOWED:
    case TG_ERROR_PROTOCOL:
    case TG_ERROR_INTERRUPTED:
        break;
    }
    return false;
}

bool tg_error_is_fatal(const tg_error *error)
{
    return !tg_error_is_retriable(error) && error->code != TG_ERROR_INTERRUPTED;
}
