/* The header and the pages change in place, so they get their checksums only when no mapping reaches them. */
#include "core/file.h"

/* Any further pages go without. */
enum { MOST_PAGES = 4096 };

static struct {
    size_t offset, bytes;
} pages[MOST_PAGES];
static size_t count;

void checksums_begin(void)
{
    count = 0;
}

void checksums_note_page(size_t offset, size_t bytes)
{
    if (count < MOST_PAGES) {
        pages[count].offset = offset;
        pages[count++].bytes = bytes;
    }
}

static bool put(void *sum, size_t bytes, size_t offset)
{
    return !file_write((struct iovec[]){{sum, bytes}, {sum, 0}}, offset).cause;
}

static bool write_page_sum(size_t offset, size_t bytes)
{
    static char buffer[32 << 10];
    uint64_t sum = checksum_begin(offset);
    for (size_t done = sizeof(struct chunk_header); done < bytes; done += sizeof(buffer)) {
        size_t part = bytes - done < sizeof(buffer) ? bytes - done : sizeof(buffer);
        if (file_read(buffer, part, offset + done).cause) {
            return false;
        }
        sum = checksum_add(sum, buffer, part);
    }
    return put(&(uint32_t){checksum_end(sum)}, sizeof(uint32_t), offset + offsetof(struct chunk_header, sum));
}

void checksums_write(void)
{
    struct file_header header;
    for (size_t page = 0; page < count && write_page_sum(pages[page].offset, pages[page].bytes); page++) {
    }
    if (!file_read(&header, sizeof(header), 0).cause) {
        put(&(uint64_t){header_sum(header)}, sizeof(header.sum), offsetof(struct file_header, sum));
    }
}
