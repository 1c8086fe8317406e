/*
 * lookup.c
 *	  Finding the addresses of a host name.
 *
 * The system's resolver can only block, and the worker must not.  So it leaves
 * the call to a thread, which handles no signal, touches nothing of the
 * server's, and answers through a pipe.
 */
#include "postgres.h"

#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "remote/internal.h"

typedef struct Question
{
	int pipe;
	char host[NI_MAXHOST];
} Question;

void
gi_look_up_host(const char *host, char *addresses)
{
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
	struct addrinfo *list;
	char address[NI_MAXHOST];

	addresses[0] = '\0';
	if (getaddrinfo(host, NULL, &hints, &list) != 0)
		return;
	for (struct addrinfo *item = list; item != NULL; item = item->ai_next)
	{
		if (getnameinfo(item->ai_addr, item->ai_addrlen, address,
						sizeof(address), NULL, 0, NI_NUMERICHOST) != 0 ||
			strlen(addresses) + strlen(address) + 2 > GI_ADDRESSES_SIZE)
			continue;
		if (addresses[0] != '\0')
			strlcat(addresses, ",", GI_ADDRESSES_SIZE);
		strlcat(addresses, address, GI_ADDRESSES_SIZE);
	}
	freeaddrinfo(list);
}

/* So short an answer arrives in one piece.  Nobody may be left to read it. */
static void *
answer(void *arg)
{
	Question *question = arg;
	char addresses[GI_ADDRESSES_SIZE];
	ssize_t written pg_attribute_unused();

	gi_look_up_host(question->host, addresses);
	written = write(question->pipe, addresses, strlen(addresses));
	close(question->pipe);
	free(question);
	return NULL;
}

int
gi_look_up_host_later(const char *host)
{
	Question *question = malloc(sizeof(Question));
	sigset_t all;
	sigset_t blocked;
	pthread_t thread;
	int ends[2];

	if (question == NULL || pipe(ends) != 0)
	{
		free(question);
		return -1;
	}
	question->pipe = ends[1];
	strlcpy(question->host, host, sizeof(question->host));

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &blocked);
	if (pthread_create(&thread, NULL, answer, question) == 0)
		pthread_detach(thread);
	else
		answer(question);
	pthread_sigmask(SIG_SETMASK, &blocked, NULL);
	return ends[0];
}
