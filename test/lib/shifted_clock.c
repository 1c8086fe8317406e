/*
 * shifted_clock.c
 *	  A clock that can be set back, for LD_PRELOAD.
 *
 * The time of day is an hour earlier as long as the file $SHIFTED_CLOCK exists.
 */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int
gettimeofday(struct timeval *restrict result, void *restrict zone)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	result->tv_sec = now.tv_sec;
	result->tv_usec = now.tv_nsec / 1000;
	if (access(getenv("SHIFTED_CLOCK"), F_OK) == 0)
		result->tv_sec -= 3600;
	return 0;
}
