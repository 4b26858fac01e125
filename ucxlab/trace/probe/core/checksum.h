/* The checks of format 2, which the reader shares. They notice damage, and are no defence against forgery. */
#pragma once

#include "records.h"

#include <stddef.h>
#include <string.h>

static inline uint64_t checksum_add(uint64_t sum, const void *bytes, size_t length)
{
    for (size_t at = 0; at + 8 <= length; at += 8) {
        uint64_t word;
        memcpy(&word, (const char *)bytes + at, sizeof(word));
        sum = ((sum << 29 | sum >> 35) ^ word) * 0x9e3779b97f4a7c15;
    }
    return sum;
}

/* Never 0, so that zeros do not pass. */
static inline uint32_t checksum_end(uint64_t sum)
{
    return (uint32_t)(sum >> 32 ^ sum) ?: 1;
}

static inline uint64_t checksum_begin(uint64_t place)
{
    return ~place;
}

static inline uint64_t header_sum(struct file_header header)
{
    header.sum = 0;
    return checksum_end(checksum_add(checksum_begin(0), &header, sizeof(header)));
}

/* Of what never changes: in a block, the whole header. */
static inline uint32_t chunk_check(struct chunk_header chunk, uint64_t offset)
{
    size_t fixed = chunk.type == CHUNK_BLOCK ? sizeof(chunk) : offsetof(struct chunk_header, number);
    chunk.check = 0;
    return checksum_end(checksum_add(checksum_begin(offset), &chunk, fixed));
}
