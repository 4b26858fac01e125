/*
 * Packed records gather in the open block, which is mapped. When it is full it is copied to the end of the
 * file, or over the oldest block. Each step leaves a file that can be read: a reader takes the open block
 * unless a whole block has its number.
 */
#include "core/file.h"

enum { FEWEST_BLOCKS = 2 };

static struct chunk_header *open_block;
/* The open block's header. Nothing is read back from the mapping, which anyone may have changed. */
static struct chunk_header state;
static uint64_t sum;
/* Where to look for the oldest block, once the file has stopped growing. */
static size_t oldest;

static void commit(void)
{
    typedef uint64_t both __attribute__((may_alias));
    state.sum = checksum_end(sum);
    COMMIT(*(both *)&open_block->used, (uint64_t)state.sum << 32 | state.used);
}

static void empty(uint64_t number)
{
    state = (struct chunk_header){
        .length = BLOCK_BYTES, .type = CHUNK_BLOCK, .number = number, .first = UINT64_MAX};
    sum = checksum_begin(number);
    commit();
    COMMIT(open_block->number, number);
}

struct stop blocks_begin(void)
{
    struct stop failure = file_reserve(BLOCK_BYTES, &open_block);
    if (failure.cause) {
        return failure;
    }
    oldest = 0;
    empty(0);
    file_publish(open_block, (struct chunk_header){.length = BLOCK_BYTES, .type = CHUNK_OPEN_BLOCK});
    return failure;
}

static struct stop write_at(size_t offset)
{
    state.check = chunk_check(state, offset);
    return file_write((struct iovec[]){{&state, sizeof(state)}, {open_block + 1, PACK_ROOM}}, offset);
}

static struct stop replace_oldest(void)
{
    struct file_header *header = session.header;
    for (size_t passed = 0; passed < file_length();) {
        struct chunk_header chunk;
        size_t offset = oldest && oldest < file_length() ? oldest : PAGE_BYTES;
        struct stop failure = file_read(&chunk, sizeof(chunk), offset);
        if (failure.cause) {
            return failure;
        }
        if (chunk.check != chunk_check(chunk, offset) || !chunk.length) {
            break;
        }
        oldest = offset + chunk.length;
        passed += chunk.length;
        if (chunk.type == CHUNK_BLOCK) {
            COMMIT(header->kept_from, chunk.clock.ticks);
            COMMIT(header->first_block, chunk.number + 1);
            __atomic_fetch_add(&header->dropped, chunk.records, __ATOMIC_RELAXED);
            return write_at(offset);
        }
    }
    return (struct stop){.cause = STOP_FILE_CHANGED};
}

static struct stop flush(void)
{
    state.clock = clock_read_both();
    struct stop failure = file_cap_reached();
    /* However small the cap, a flight recorder needs some blocks to go round. */
    bool grows =
        !oldest && (file_has_room(BLOCK_BYTES) || (session.keeps_last && state.number < FEWEST_BLOCKS));
    if (grows && !(failure = write_at(file_length())).cause) {
        file_grew(BLOCK_BYTES);
    }
    /* A full disk only makes the ring smaller. */
    if (failure.cause && session.keeps_last && state.number) {
        failure = replace_oldest();
    }
    if (!failure.cause) {
        COMMIT(session.header->blocks, state.number + 1);
        header_seen(session.header, state.clock);
        empty(state.number + 1);
    }
    return failure;
}

struct stop blocks_add(const void *packed, size_t length, size_t records, uint64_t first, uint64_t last)
{
    struct stop failure = state.used + length > PACK_ROOM ? flush() : (struct stop){0};
    if (!failure.cause) {
        memcpy((char *)(open_block + 1) + state.used, packed, length);
        sum = checksum_add(sum, packed, length);
        state.used += length;
        state.records += records;
        state.first = first < state.first ? first : state.first;
        state.last = last > state.last ? last : state.last;
        commit();
    }
    return failure;
}
