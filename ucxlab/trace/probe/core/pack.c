/* Packs records of one kind, a 64-bit word at a time. docs/format.md has the encoding. */
#include "core/file.h"

#include <string.h>

enum { LANES = 4, GROUPS = PACK_ROWS / PACK_GROUP };

typedef uint64_t lanes __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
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

#define AT(type, row) (*(const type *)(rows[row] + 8 * column))

/* What a few neighbouring columns need. */
struct survey {
    lanes steps, changes;
    /* By group. The lowest bit is the differences' lowest, and the highest is where their sign begins. */
    lanes bits[GROUPS];
};

INLINE void survey_columns(struct survey *survey, char *const *rows, size_t count, size_t column)
{
    lanes last = AT(lanes, 0), steps = {0};
    if (count > 3) {
        steps = AT(lanes, 1) - last;
        steps &= (lanes)((AT(lanes, 2) - AT(lanes, 1) == steps) & (AT(lanes, 3) - AT(lanes, 2) == steps));
    }
    survey->steps = survey->changes = steps;
    for (size_t row = 1, group = 0; row < count; group++) {
        size_t end = row + PACK_GROUP < count ? row + PACK_GROUP : count;
        lanes bits = {0};
#pragma GCC unroll 8
        for (; row < end; row++) {
            lanes value = AT(lanes, row), difference = value - last - steps;
            bits |= difference ^ (difference + difference);
            last = value;
        }
        survey->changes |= survey->bits[group] = bits;
    }
}

INLINE uint8_t *put_column(uint8_t *out, char *const *rows, size_t count, size_t column,
                           const struct survey *survey, size_t lane)
{
    uint64_t step = survey->steps[lane];
    *out = bytes_in(AT(word, 0)) | (survey->changes[lane] ? PACK_CHANGES : 0);
    out = put(out + 1, AT(word, 0), *out & ~PACK_CHANGES);
    if (!survey->changes[lane]) {
        return out;
    }
    *out = bytes_in(step);
    out = put(out + 1, step, *out);
    for (size_t first = 1, group = 0; first < count; first += PACK_GROUP, group++) {
        uint64_t bits = survey->bits[group][lane], last = AT(word, first - 1);
        unsigned skipped = bits ? __builtin_ctzll(bits) / 8 : 0, bytes = bytes_in(bits) - skipped;
        size_t end = !bytes ? first : first + PACK_GROUP < count ? first + PACK_GROUP : count;
        *out++ = skipped << 4 | bytes;
#pragma GCC unroll 8
        for (size_t row = first; row < end; row++) {
            uint64_t value = AT(word, row);
            out = put(out, (value - last - step) >> 8 * skipped, bytes);
            last = value;
        }
    }
    return out;
}

INLINE uint8_t *put_columns(uint8_t *out, char *const *rows, size_t count, size_t words)
{
    for (size_t column = 0; column < words;) {
        struct survey survey;
        size_t first = column + LANES <= words ? column : words - LANES;
        survey_columns(&survey, rows, count, first);
        for (; column < first + LANES; column++) {
            out = put_column(out, rows, count, column, &survey, column - first);
        }
    }
    return out;
}

#ifdef __x86_64__
__attribute__((target("avx2,bmi2"))) static uint8_t *put_columns_wide(uint8_t *out, char *const *rows,
                                                                      size_t count, size_t words)
{
    return put_columns(out, rows, count, words);
}
#endif

static uint8_t *put_quickly(uint8_t *out, char *const *rows, size_t count, size_t words)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
        return put_columns_wide(out, rows, count, words);
    }
#endif
    return put_columns(out, rows, count, words);
}

size_t pack_most_rows(size_t words)
{
    /* A column takes up to 18 bytes for its first value and its step, and under 9 for each further row. */
    return (PACK_ROOM - sizeof(struct pack_header) - 8 - 19 * words) / (9 * words);
}

size_t pack(void *packed, enum stream stream, char *const *rows, size_t count, size_t words)
{
    uint8_t *out = put_quickly((uint8_t *)packed + sizeof(struct pack_header), rows, count, words);
    put(out, 0, 0);
    size_t length = round_up(out - (uint8_t *)packed, 8);
    memcpy(packed, &(struct pack_header){stream, words, count, length}, sizeof(struct pack_header));
    return length;
}
