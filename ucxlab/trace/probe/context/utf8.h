/* Names are stored in UTF-8, whatever the program's locale. */
#pragma once

#include <stdint.h>

enum { UTF8_BYTES = 4 };

/* Returns the end of what it wrote. */
static inline char *put_utf8(char *out, uint32_t character)
{
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    *out++ = (more ? 0xff80 >> more : 0) | character >> 6 * more;
    while (more--) {
        *out++ = 0x80 | (character >> 6 * more & 0x3f);
    }
    return out;
}
