/* The proxy that the environment asks for, by libcurl's rules. Any thread. */
#ifndef TG_IO_PROXY_ENVIRONMENT_H
#define TG_IO_PROXY_ENVIRONMENT_H

/* The value of https_proxy or HTTPS_PROXY; NULL if there is none, or if no_proxy or NO_PROXY
 * exempts `host`. The exemption list is "*", or names, domains, addresses and CIDR blocks, between
 * commas. */
const char *tg_https_proxy_for(const char *host);

#endif
