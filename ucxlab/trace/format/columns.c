#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "columns.h"

#define INLINE static inline __attribute__((always_inline))

/* Constant sizes make each copy one instruction. */
INLINE bool pick_sized(const char *column, size_t length, size_t bytes, const void *rows, size_t count,
                       size_t row_bytes, char *to)
{
    char missing[8];
    memcpy(missing, to, bytes);
    for (size_t i = 0; i < count; i++) {
        int64_t row = row_bytes == 4 ? ((const int32_t *)rows)[i] : ((const int64_t *)rows)[i];
        if (row >= (int64_t)length) {
            return false;
        }
        memcpy(to + i * bytes, row < 0 ? missing : column + row * bytes, bytes);
    }
    return true;
}

INLINE bool pick_by(const void *column, size_t length, size_t bytes, const void *rows, size_t count,
                    size_t row_bytes, void *to)
{
    switch (bytes) {
    case 1:
        return pick_sized(column, length, 1, rows, count, row_bytes, to);
    case 2:
        return pick_sized(column, length, 2, rows, count, row_bytes, to);
    case 4:
        return pick_sized(column, length, 4, rows, count, row_bytes, to);
    default:
        return pick_sized(column, length, 8, rows, count, row_bytes, to);
    }
}

bool pick(const void *column, size_t length, size_t bytes, const void *rows, size_t count, size_t row_bytes,
          void *to)
{
    return !count || (row_bytes == 4 ? pick_by(column, length, bytes, rows, count, 4, to)
                                     : pick_by(column, length, bytes, rows, count, 8, to));
}

INLINE bool precedes(int64_t value, int64_t wanted, bool right)
{
    return right ? value <= wanted : value < wanted;
}

/* The answer lies from `low` to `high`. */
INLINE size_t bisect(const int64_t *sorted, size_t low, size_t high, int64_t wanted, bool right)
{
    size_t left = high - low;
    for (; left > 1; left -= left / 2) {
        low += precedes(sorted[low + left / 2 - 1], wanted, right) ? left / 2 : 0;
    }
    return low + (left && precedes(sorted[low], wanted, right));
}

/* What is wanted mostly comes in order, so each answer is first looked for near the last. */
INLINE void search_side(const int64_t *sorted, size_t length, const int64_t *wanted, size_t count, bool right,
                        int64_t *to)
{
    enum { STEPS = 4, NEAR = 128 };
    size_t at = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t value = wanted[i];
        size_t low = at > NEAR ? at - NEAR : 0, high = length - at > NEAR ? at + NEAR : length;
        bool onwards = !at || precedes(sorted[at - 1], value, right);
        if (onwards && length - at > STEPS && !precedes(sorted[at + STEPS], value, right)) {
            while (precedes(sorted[at], value, right)) {
                at++;
            }
        } else if ((!low || precedes(sorted[low - 1], value, right)) &&
                   (high == length || !precedes(sorted[high], value, right))) {
            at = bisect(sorted, low, high, value, right);
        } else {
            at = bisect(sorted, 0, length, value, right);
        }
        to[i] = at;
    }
}

void search(const int64_t *sorted, size_t length, const int64_t *wanted, size_t count, bool right,
            int64_t *to)
{
    if (right) {
        search_side(sorted, length, wanted, count, true, to);
    } else {
        search_side(sorted, length, wanted, count, false, to);
    }
}

void scale(const uint64_t *ticks, size_t count, uint64_t zero, double rate, int64_t begins, int64_t *to)
{
    for (size_t i = 0; i < count; i++) {
        double ns = (double)(int64_t)(ticks[i] - zero) * rate;
        to[i] = begins + (int64_t)(ns > 0x1p61 ? 0x1p61 : ns > 0 ? ns : 0);
    }
}

size_t chain(const int64_t *earlier, size_t length, int64_t *to)
{
    size_t count = 0;
    for (int64_t row = (int64_t)length - 1; row >= 0 && row < (int64_t)length && count < length;
         row = earlier[row]) {
        to[count++] = row;
    }
    return count;
}
