#include "base/abi.h"

#include <string.h>
#include <tripgate/version.h>

void tg_abi_copy(void *to, size_t to_size, const void *from, size_t from_size)
{
    const size_t common = TG_MIN(to_size, from_size);
    memcpy(to, from, common);
    memset((char *)to + common, 0, to_size - common);
}

bool tg_abi_check(const char *type, size_t our_size, size_t size, tg_error *error)
{
    return size <= our_size ||
           tg_fail(error, TG_ERROR_INVALID,
                   "the program's %s is from a newer version than this libtripgate, " TG_VERSION
                   ": upgrade the library",
                   type);
}
