/*
 * Hooks that name each TCP connection alike at its two ends. An eager header names no sender, but the socket
 * that it was read from then does.
 */
#include "hooks/objects.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>

__thread uint64_t last_dialed;

/* The caller's copy of a function of libucs. A search takes the loader's lock, which UCX's own thread must
 * not wait for. */
#define UCS_FUNCTION(name)                                                                                   \
    ({                                                                                                       \
        static struct call_site sites[MAX_CALL_SITES];                                                       \
        struct uct_library *uct = only_uct;                                                                  \
        bool known = uct && (uintptr_t)CALLER() - uct->code < uct->code_bytes;                               \
        LIKELY(known) ? uct->name : (__typeof__(name) *)function_for(sites, CALLER(), #name);                \
    })

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static uint64_t hash_end(const struct sockaddr *end)
{
    const union socket_address *address = (const void *)end;
    /* Only the port and the host: UCX does not clear the rest. */
    struct {
        in_port_t port;
        char host[sizeof(struct in6_addr)];
    } name = {address->v4.sin_port, {0}};
    if (end->sa_family == AF_INET6) {
        memcpy(name.host, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
    } else {
        memcpy(name.host, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
    }
    return hash_bytes(&name, sizeof(name));
}

/* Returns the connection's name, or 0. The mark is made even then, since it ends the descriptor's last use.
 */
static uint64_t note_socket(int fd, const struct sockaddr *peer, bool accepted)
{
    int saved_errno = errno;
    struct thread *thread = recorder();
    union socket_address own;
    socklen_t length = sizeof(own);
    uint64_t connection = 0;
    if (thread && peer && !getsockname(fd, &own.any, &length)) {
        connection = hash_end(&own.any) + hash_end(peer);
    }
    if (thread) {
        mark(thread, (struct mark_record){.kind = MARK_SOCKET,
                                          .start = ticks(),
                                          .value = connection,
                                          .ref = fd + 1,
                                          .detail = accepted});
    }
    errno = saved_errno;
    return connection;
}

EXPORT ucs_status_t ucs_socket_connect(int fd, const struct sockaddr *peer)
{
    ucs_status_t status = UCS_FUNCTION(ucs_socket_connect)(fd, peer);
    if (status >= UCS_OK) {
        last_dialed = note_socket(fd, peer, false);
    }
    return status;
}

EXPORT ucs_status_t ucs_socket_accept(int listener, struct sockaddr *peer, socklen_t *length, int *fd)
{
    ucs_status_t status = UCS_FUNCTION(ucs_socket_accept)(listener, peer, length, fd);
    if (status == UCS_OK) {
        note_socket(*fd, peer, true);
    }
    return status;
}

/* The arguments after the buffer differ by version; all are words, and are passed on as they came. */
EXPORT ucs_status_t ucs_socket_recv_nb(int fd, void *buffer, uintptr_t b, uintptr_t c, uintptr_t d,
                                       uintptr_t e)
{
    __typeof__(ucs_socket_recv_nb) *receive = UCS_FUNCTION(ucs_socket_recv_nb);
    struct thread *thread = recorder();
    /* With no buffer, it is a look at the routing table between two packets of one read. */
    if (thread && buffer) {
        thread->socket = fd + 1;
    }
    return receive(fd, buffer, b, c, d, e);
}
