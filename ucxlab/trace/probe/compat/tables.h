/* Checks of the private tables that a loaded UCX exports. They run none of its transports. */
#pragma once

#include "compat/releases.h"

#include <stdint.h>

#pragma GCC visibility push(hidden)

enum { PROTOCOL_STAGES = 8 };

/* Each entry is an array of words: the name first, and from `first_stage` on the progress functions. */
struct protocol_table {
    void **const *entries;
    unsigned count, first_stage;
};

/* From UCX's id of a packet to its enum packet. PACKET_NONE where its header must not be read. */
struct packet_map {
    uint8_t kinds[256];
    uint32_t unknown; /* a bit for each id that has a handler of a name that is new to the probe */
};

/* `handle` is libucp's, from dlopen. */
bool protocol_table_find(void *handle, struct protocol_table *table);
/* Maps the packets that the abilities `wanted` read, and returns those whose packets all have their ids. */
unsigned packet_map_fill(void *handle, unsigned wanted, struct packet_map *map);
/* How many of UCX's types of memory have the number that a trace gives them. 0 if they are in another order.
 */
unsigned memory_types_count(void *handle);

#pragma GCC visibility pop
