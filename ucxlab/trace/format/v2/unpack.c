#include "core/checksum.h"

#include <stdbool.h>
#include <unistd.h>

#include "unpack.h"

enum { ROOM = BLOCK_BYTES - sizeof(struct chunk_header) };

size_t find_chunks(int fd, uint64_t end, void *headers, uint64_t *offsets)
{
    struct chunk_header *found = headers, chunk;
    size_t count = 0;
    for (uint64_t offset = PAGE_BYTES;
         offset < end && pread(fd, &chunk, sizeof(chunk), offset) == sizeof(chunk);) {
        bool whole =
            chunk.check == chunk_check(chunk, offset) && chunk.length && chunk.length % PAGE_BYTES == 0;
        if (whole) {
            found[count] = chunk;
            offsets[count++] = offset;
        }
        offset += whole ? chunk.length : PAGE_BYTES;
    }
    return count;
}

uint32_t sum_bytes(uint64_t place, const void *bytes, size_t length)
{
    return checksum_end(checksum_add(checksum_begin(place), bytes, length));
}

static struct chunk_header *block_at(const void *blocks, size_t index)
{
    return (struct chunk_header *)((const char *)blocks + index * BLOCK_BYTES);
}

void read_blocks(int fd, const uint64_t *offsets, size_t count, void *blocks)
{
    for (size_t i = 0; i < count; i++) {
        if (pread(fd, block_at(blocks, i), BLOCK_BYTES, offsets[i]) != BLOCK_BYTES) {
            memset(block_at(blocks, i), 0, sizeof(struct chunk_header));
        }
    }
}

static const struct pack_header *pack_at(const struct chunk_header *block, size_t offset)
{
    return (const struct pack_header *)((const char *)(block + 1) + offset);
}

static bool is_whole(const struct chunk_header *block, uint64_t number)
{
    if (block->number != number || block->used > ROOM || block->used % 8 ||
        block->sum != sum_bytes(number, block + 1, block->used)) {
        return false;
    }
    for (size_t at = 0; at < block->used; at += pack_at(block, at)->length) {
        const struct pack_header *pack = pack_at(block, at);
        if (pack->length % 8 || pack->length < sizeof(*pack) + pack->words ||
            pack->length > block->used - at || !pack->words || !pack->count || pack->count > PACK_ROWS) {
            return false;
        }
    }
    return true;
}

void check_blocks(void *blocks, size_t count, const uint64_t *numbers, bool *whole)
{
    for (size_t i = 0; i < count; i++) {
        if (!(whole[i] = is_whole(block_at(blocks, i), numbers[i]))) {
            block_at(blocks, i)->used = 0;
        }
    }
}

size_t count_records(const void *blocks, size_t count, unsigned stream)
{
    size_t records = 0;
    for (size_t i = 0; i < count; i++) {
        const struct chunk_header *block = block_at(blocks, i);
        for (size_t at = 0; at < block->used; at += pack_at(block, at)->length) {
            records += pack_at(block, at)->stream == stream ? pack_at(block, at)->count : 0;
        }
    }
    return records;
}

struct input {
    const uint8_t *at, *end;
    bool failed;
};

static uint64_t take(struct input *input, unsigned bytes)
{
    uint64_t value = 0;
    if (bytes > 8 || bytes > input->end - input->at) {
        input->failed = true;
        return 0;
    }
    memcpy(&value, input->at, bytes);
    input->at += bytes;
    return value;
}

/* One word of every row. */
static void take_column(struct input *input, uint64_t *words, size_t count)
{
    unsigned head = take(input, 1);
    uint64_t value = words[0] = take(input, head & ~PACK_CHANGES);
    uint64_t step = head & PACK_CHANGES ? take(input, take(input, 1)) : 0;
    for (size_t row = 1; row < count;) {
        size_t end = row + PACK_GROUP < count ? row + PACK_GROUP : count;
        unsigned widths = head & PACK_CHANGES ? take(input, 1) : 0, skipped = widths >> 4,
                 bytes = widths & 15;
        if (bytes && (skipped + bytes > 8 || (end - row) * bytes > (size_t)(input->end - input->at))) {
            input->failed = true;
            bytes = 0;
        }
        for (; !bytes && row < end; row++) {
            words[row] = value += step;
        }
        /* Reads the eight bytes that end with these: the block's header precedes them all. */
        for (; row < end; row++) {
            int64_t difference;
            input->at += bytes;
            memcpy(&difference, input->at - 8, 8);
            words[row] = value += step + ((uint64_t)(difference >> (64 - 8 * bytes)) << 8 * skipped);
        }
    }
}

static inline __attribute__((always_inline)) void scatter(char *to, size_t stride, const char *from,
                                                          size_t bytes, const int64_t *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        memcpy(to + (rows ? (size_t)rows[i] : i) * stride, from + 8 * i, bytes);
    }
}

/* The part of the field that lies in the word at `offset`. */
static void put_field(const struct field *field, size_t offset, const uint64_t *words, size_t count,
                      const int64_t *rows, size_t done)
{
    size_t begin = field->offset > offset ? field->offset : offset, end = field->offset + field->size;
    end = end < offset + 8 ? end : offset + 8;
    if (begin >= end) {
        return;
    }
    char *to = field->column + (begin - field->offset) + (rows ? 0 : done * field->size);
    const char *from = (const char *)words + (begin - offset);
    rows = rows ? rows + done : NULL;
    /* A constant size makes each copy one instruction. */
    switch (end - begin) {
    case 1:
        return scatter(to, field->size, from, 1, rows, count);
    case 2:
        return scatter(to, field->size, from, 2, rows, count);
    case 4:
        return scatter(to, field->size, from, 4, rows, count);
    case 8:
        return scatter(to, field->size, from, 8, rows, count);
    default:
        return scatter(to, field->size, from, end - begin, rows, count);
    }
}

bool unpack(const void *blocks, size_t count, unsigned stream, const int64_t *rows,
            const struct field *fields, size_t field_count)
{
    size_t done = 0, wanted = 0;
    bool failed = false;
    for (const struct field *field = fields; field < fields + field_count; field++) {
        wanted = field->offset + field->size > wanted ? field->offset + field->size : wanted;
    }
    for (size_t i = 0; i < count; i++) {
        const struct chunk_header *block = block_at(blocks, i);
        for (size_t at = 0; at < block->used; at += pack_at(block, at)->length) {
            const struct pack_header *pack = pack_at(block, at);
            if (pack->stream != stream) {
                continue;
            }
            struct input input = {(const uint8_t *)(pack + 1), (const uint8_t *)pack + pack->length, false};
            for (size_t offset = 0; offset < wanted && offset < 8u * pack->words && !input.failed;
                 offset += 8) {
                uint64_t words[PACK_ROWS];
                take_column(&input, words, pack->count);
                /* The columns begin as zeros. */
                bool zeros = !words[0] && !memcmp(words, words + 1, 8 * (pack->count - 1));
                for (size_t field = 0; field < field_count && !zeros; field++) {
                    put_field(&fields[field], offset, words, pack->count, rows, done);
                }
            }
            failed |= input.failed;
            done += pack->count;
        }
    }
    return !failed;
}
