/* What the parts of core/ that write the file share. All but `pack` need the lock. */
#pragma once

#include "core/checksum.h"
#include "core/probe.h"

#include <sys/uio.h>

#pragma GCC visibility push(hidden)

INLINE size_t round_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

/* file.c */
size_t file_length(void);
/* Whether the file can grow by so much, and leave room within the cap for a few more pages. */
bool file_has_room(size_t bytes);
struct stop file_cap_reached(void);
struct stop file_write(const struct iovec parts[2], size_t offset);
struct stop file_read(void *bytes, size_t count, size_t offset);
/* Zeros at the end of the file, mapped. They count once `file_publish` has given them a header. */
struct stop file_reserve(size_t bytes, struct chunk_header **chunk);
void file_publish(struct chunk_header *chunk, struct chunk_header fields);
void file_grew(size_t bytes);
bool file_maps(const void *address);

/* blocks.c */
struct stop blocks_begin(void);
struct stop blocks_add(const void *packed, size_t length, size_t records, uint64_t first, uint64_t last);

/* checksums.c */
void checksums_begin(void);
void checksums_note_page(size_t offset, size_t bytes);
void checksums_write(void);

/* pack.c */
size_t pack_most_rows(size_t words);
size_t pack(void *packed, enum stream stream, char *const *rows, size_t count, size_t words);

#pragma GCC visibility pop
