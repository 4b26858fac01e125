/* Packs records of one kind, a 64-bit word at a time. docs/format.md has the encoding. */
#include "core/file.h"

#include <string.h>

typedef uint64_t two_words __attribute__((vector_size(16), aligned(8), may_alias));
typedef uint64_t word __attribute__((may_alias));

/* Writes all eight, so the buffer needs that much slack. */
INLINE uint8_t *put(uint8_t *out, uint64_t value, unsigned bytes)
{
    memcpy(out, &value, sizeof(value));
    return out + bytes;
}

INLINE unsigned bytes_in(uint64_t value)
{
    return value ? 8 - __builtin_clzll(value) / 8 : 0;
}

INLINE uint64_t at(char *const *rows, size_t row, size_t column)
{
    return ((const word *)rows[row])[column];
}

/* Which bits of four neighbouring words are not the same in all rows. */
static void find_changes(char *const *rows, size_t count, size_t column, uint64_t *changes)
{
    const two_words *first = (const two_words *)(rows[0] + 8 * column);
    two_words a = first[0], b = first[1], low = {0, 0}, high = {0, 0};
#pragma GCC unroll 4
    for (size_t row = 1; row < count; row++) {
        const two_words *words = (const two_words *)(rows[row] + 8 * column);
        low |= words[0] ^ a;
        high |= words[1] ^ b;
    }
    memcpy(changes + column, &low, sizeof(low));
    memcpy(changes + column + 2, &high, sizeof(high));
}

INLINE uint8_t *put_group(uint8_t *out, char *const *rows, size_t count, size_t column, uint64_t step)
{
    uint64_t differences[PACK_GROUP], bits = 0, last = at(rows - 1, 0, column);
#pragma GCC unroll 8
    for (size_t row = 0; row < count; row++) {
        uint64_t value = at(rows, row, column), difference = differences[row] = value - last - step;
        /* Its lowest bit is the difference's lowest, and its highest is where the sign begins. */
        bits |= difference ^ difference << 1;
        last = value;
    }
    unsigned skipped = bits ? __builtin_ctzll(bits) / 8 : 0, bytes = bytes_in(bits) - skipped;
    *out++ = skipped << 4 | bytes;
    if (bytes) {
#pragma GCC unroll 8
        for (size_t row = 0; row < count; row++) {
            out = put(out, differences[row] >> 8 * skipped, bytes);
        }
    }
    return out;
}

static uint8_t *put_changes(uint8_t *out, char *const *rows, size_t count, size_t column)
{
    uint64_t step = at(rows, 1, column) - at(rows, 0, column);
    bool steady = count > 3 && at(rows, 2, column) - at(rows, 1, column) == step &&
                  at(rows, 3, column) - at(rows, 2, column) == step;
    step = steady ? step : 0;
    *out = bytes_in(step);
    out = put(out + 1, step, *out);
    size_t row = 1;
    for (; row + PACK_GROUP <= count; row += PACK_GROUP) {
        out = put_group(out, rows + row, PACK_GROUP, column, step);
    }
    return row < count ? put_group(out, rows + row, count - row, column, step) : out;
}

size_t pack_most_rows(size_t words)
{
    /* A column takes up to 18 bytes for its first value and its step, and under 9 for each further row. */
    return (PACK_ROOM - sizeof(struct pack_header) - 8 - 19 * words) / (9 * words);
}

size_t pack(void *packed, enum stream stream, char *const *rows, size_t count, size_t words)
{
    uint64_t changes[LARGEST_SLOT / 8];
    for (size_t column = 0; column < words; column += 4) {
        find_changes(rows, count, column + 4 <= words ? column : words - 4, changes);
    }
    uint8_t *out = (uint8_t *)packed + sizeof(struct pack_header);
    for (size_t column = 0; column < words; column++) {
        uint64_t first = at(rows, 0, column);
        *out = bytes_in(first) | (changes[column] ? PACK_CHANGES : 0);
        out = put(out + 1, first, bytes_in(first));
        if (changes[column]) {
            out = put_changes(out, rows, count, column);
        }
    }
    put(out, 0, 0);
    size_t length = round_up(out - (uint8_t *)packed, 8);
    memcpy(packed, &(struct pack_header){stream, words, count, length}, sizeof(struct pack_header));
    return length;
}
