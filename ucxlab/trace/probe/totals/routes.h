/*
 * Which protocol and transport served an operation, learnt while it runs. At level profile, a frame's `cause`
 * is the route of the operation or the protocol's request that the thread is working for.
 */
#pragma once

#include "hooks/objects.h"

#pragma GCC visibility push(hidden)

/* From 1. Needs the lock. */
uint8_t transport_number(const char *name);
const char *transport_name(uint8_t number);

/* Runs one step of a protocol. `protocol` is 0 while the endpoint is still connecting. */
ucs_status_t route_step(struct thread *thread, uct_pending_callback_t step, uct_pending_req_t *request,
                        uint8_t protocol);
void route_transfer(const struct iface *iface, enum uct_op op, enum method method, uint8_t packet,
                    size_t nbytes);
/* The route whose message has a size that only its first packet will tell, if the thread works for one. */
struct route *route_unsized(void);
/* Adds what the steps of its request have learnt. */
void route_collect(struct route *route);
/* For a receive that completes in `frame`, a protocol's step. */
void route_from_step(struct route *route, struct frame frame);

INLINE bool carries_payload(uint8_t packet)
{
    enum {
        PAYLOAD = 1 << PACKET_EAGER_ONLY | 1 << PACKET_EAGER_FIRST | 1 << PACKET_EAGER_MIDDLE |
            1 << PACKET_SYNC_ONLY | 1 << PACKET_SYNC_FIRST | 1 << PACKET_DATA | 1 << PACKET_STREAM |
            1 << PACKET_PUT | 1 << PACKET_GET_REPLY | 1 << PACKET_ATOMIC_REQUEST | 1 << PACKET_ATOMIC_REPLY |
            1 << PACKET_AM_ONLY | 1 << PACKET_AM_FIRST | 1 << PACKET_AM_MIDDLE | 1 << PACKET_AM_ONLY_REPLY,
    };
    return packet < 32 && PAYLOAD >> packet & 1;
}

INLINE bool tells_size(uint8_t packet)
{
    enum {
        SIZED = 1 << PACKET_EAGER_ONLY | 1 << PACKET_EAGER_FIRST | 1 << PACKET_SYNC_ONLY |
            1 << PACKET_SYNC_FIRST | 1 << PACKET_RTS | 1 << PACKET_AM_ONLY | 1 << PACKET_AM_ONLY_REPLY,
    };
    return packet < 32 && SIZED >> packet & 1;
}

INLINE uint8_t transfer_key(enum uct_op op, enum method method)
{
    return 1 + op * METHOD_COUNT + method;
}

#pragma GCC visibility pop
