/*
 * UCP's packet headers. trial/packets.c checks them on a release that was not verified.
 * Nothing past a header is read: that is payload.
 */
#pragma once

#include "compat/tables.h"
#include "hooks/thread.h"

#include <string.h>

enum { LONGEST_HEADER = 41 };

INLINE size_t header_bytes(enum packet kind)
{
    switch (kind) {
    case PACKET_RTS:
        return LONGEST_HEADER;
    case PACKET_GET_REQUEST:
        return 32;
    case PACKET_ATOMIC_REQUEST:
    case PACKET_EAGER_FIRST:
    case PACKET_SYNC_ONLY:
    case PACKET_SYNC_FIRST:
        return 24;
    case PACKET_RTR:
        return 16;
    case PACKET_EAGER_ONLY:
    case PACKET_EAGER_MIDDLE:
    case PACKET_ATS:
    case PACKET_SYNC_ACK:
    case PACKET_DATA:
    case PACKET_GET_REPLY:
    case PACKET_ATOMIC_REPLY:
    case PACKET_ATP:
    case PACKET_AM_ONLY:
    case PACKET_AM_ONLY_REPLY:
    case PACKET_AM_FIRST:
        return 8;
    default:
        return 0;
    }
}

INLINE uint64_t word_at(const void *packet, size_t offset)
{
    uint64_t word;
    memcpy(&word, (const char *)packet + offset, sizeof(word));
    return word;
}

INLINE uint32_t id_at(const void *packet, size_t offset)
{
    uint64_t word = word_at(packet, offset);
    return word ^ word >> 32;
}

/* Fills `wire`, a member of `record`, from the first header_bytes() of a packet. Returns its enum packet. */
INLINE uint8_t wire_read(void *record, struct wire *wire, const struct packet_map *map, uint8_t ucx_id,
                         const void *header, size_t length)
{
    uint8_t id = map->kinds[ucx_id];
    uint64_t size = 0;
    if (!header_bytes(id) || length < header_bytes(id)) {
        return header_bytes(id) ? PACKET_NONE : id;
    }
    uint64_t first = word_at(header, 0);
    switch (id) {
    case PACKET_EAGER_ONLY:
        size = length - 8;
        break;
    case PACKET_SYNC_ONLY:
        size = length - 24;
        wire->id = id_at(header, 16);
        break;
    case PACKET_EAGER_FIRST:
    case PACKET_SYNC_FIRST:
        size = word_at(header, 8);
        wire->id = id_at(header, 16);
        break;
    case PACKET_RTS:
        size = word_at(header, 32);
        wire->id = id_at(header, 16);
        uint8_t opcode = ((const uint8_t *)header)[40];
        /* A family of messages is seen whole or not at all. */
        id = opcode == 0 && map->kinds[PACKET_EAGER_ONLY] ? PACKET_RTS
             : opcode == 1 && map->kinds[PACKET_AM_ONLY]  ? PACKET_AM_RTS
                                                          : PACKET_OTHER_RTS;
        break;
    case PACKET_RTR:
        wire->id = id_at(header, 0);
        first = word_at(header, 8);
        break;
    case PACKET_GET_REQUEST:
    case PACKET_ATOMIC_REQUEST:
        wire->id = id_at(header, header_bytes(id) - 8);
        first = 0;
        break;
    case PACKET_GET_REPLY:
    case PACKET_ATOMIC_REPLY:
    case PACKET_EAGER_MIDDLE:
    case PACKET_SYNC_ACK:
    case PACKET_ATS:
        wire->id = id_at(header, 0);
        first = 0;
        break;
    case PACKET_AM_ONLY:
    case PACKET_AM_ONLY_REPLY:
        /* The top half of the header is the length of the user's header, which follows the payload. */
        size = length - 8 - (first >> 32) - (id == PACKET_AM_ONLY_REPLY ? 8 : 0);
        break;
    }
    wire->label = first;
    (void)record;
    wire->size = size;
    return id;
}

/* The same for a packet that is all in one piece. The fragments of an active message have their id in a
 * footer. */
INLINE uint8_t wire_read_whole(void *record, struct wire *wire, const struct packet_map *map, uint8_t ucx_id,
                               const void *packet, size_t length)
{
    uint8_t kind = wire_read(record, wire, map, ucx_id, packet, length);
    size_t footer = kind == PACKET_AM_FIRST ? 24 : kind == PACKET_AM_MIDDLE ? 16 : 0;
    if (UNLIKELY(footer) && length >= footer) {
        wire->id = id_at(packet, length - footer);
    }
    return kind;
}
