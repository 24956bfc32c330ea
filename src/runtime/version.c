#include <tripgate/version.h>

const char *tg_version(void)
{
    return TG_VERSION;
}

int tg_version_number(void)
{
    return TG_VERSION_NUMBER;
}
