/* The loops that read format 2. No byte that they are given is trusted. cffi parses this file. */

/* Where a field lies in a slot, and the column that it goes to. */
struct field {
    size_t offset, size;
    char *column;
};

/* Finds the whole chunk headers before `end`, passing over damage. Both arrays have room for one per page. */
size_t find_chunks(int fd, uint64_t end, void *headers, uint64_t *offsets);
uint32_t sum_bytes(uint64_t place, const void *bytes, size_t length);

void read_blocks(int fd, const uint64_t *offsets, size_t count, void *blocks);
/* Empties each block that is not whole, or has another number than it should. The rest need checked blocks.
 */
void check_blocks(void *blocks, size_t count, const uint64_t *numbers, bool *whole);
size_t count_records(const void *blocks, size_t count, unsigned stream);
/* Writes the stream's n-th record to row `rows[n]`, or to row n if `rows` is NULL. False if any was
 * malformed. */
bool unpack(const void *blocks, size_t count, unsigned stream, const int64_t *rows,
            const struct field *fields, size_t field_count);
