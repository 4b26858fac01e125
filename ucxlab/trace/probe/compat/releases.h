/*
 * What differs between releases of UCX, and what the probe can do only where UCX's private layouts are as it
 * expects. Packet headers are in wire.h, the exported tables in tables.c.
 */
#pragma once

#include <stdbool.h>

/* Each is switched on by its own checks. Together they must fit in the exit status of the trial. */
enum ability {
    CAN_PROTOCOLS = 1,
    CAN_TAG_PACKETS = 2,
    CAN_AM_PACKETS = 4,
    CAN_RMA_PACKETS = 8,
    CAN_SEGMENTS = 16,
    CAN_MEMORY_TYPES = 32,
    CAN_SCATTER_GATHER = 64,
    CAN_ALL = 127,
    TRIAL_FINISHED = 128,
};

/* How far apart on the stack two calls may be that one function of UCP makes. See hooks/segments.c. */
enum { SAME_CALLER_BYTES = 256 };

/* The probe was compared with the source of these, and the tests run on them. */
static inline bool release_is_verified(unsigned major, unsigned minor)
{
    return major == 1 && minor >= 13 && minor <= 22;
}

/* These do not give the tag and length of a receive that completes within its call. */
static inline bool release_receives_silently(unsigned major, unsigned minor)
{
    return major == 1 && minor >= 13 && minor < 16;
}
