/*
 * slow_lookup.c
 *	  A slow resolver, for LD_PRELOAD.
 *
 * The name "slow.test" is 127.0.0.1, but looking it up lasts as long as the
 * file $SLOW_LOOKUP exists.  A lookup that waits writes to that file.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int
getaddrinfo(const char *host, const char *service,
			const struct addrinfo *hints, struct addrinfo **result)
{
	__typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
	int gate;

	if (host == NULL || strcmp(host, "slow.test") != 0)
		return real(host, service, hints, result);

	while ((gate = open(getenv("SLOW_LOOKUP"), O_WRONLY)) >= 0)
	{
		if (write(gate, "!", 1) != 1)
			abort();
		close(gate);
		usleep(10000);
	}
	return real("127.0.0.1", service, hints, result);
}
