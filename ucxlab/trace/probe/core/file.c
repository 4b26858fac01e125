/*
 * The trace file: mapped, so that it outlives SIGKILL, and handed to threads a chunk at a time.
 *
 * Mappings are made by raw system calls because UCX watches libc's, and its handlers take locks that the
 * calling thread may hold. No descriptor is kept, because the program may close it and reuse its number.
 */
#include "core/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

enum {
    LARGEST_CHUNK = 256 << 10,
    /* A long file grows by aligned steps, which the kernel can back with one huge page instead of 512. */
    STEP = 2 << 20,
    STEPS_FROM = 4 * STEP,
    /* Tallies are set aside before any event, so that counts stay exact on a full disk. */
    TALLY_CHUNK = 32 << 10,
    /* Room for tallies and text, which the size cap does not stop. */
    BEYOND_CAP = 4 << 20,
    ARENA_RECORDINGS = 8,
    MAX_FILES_PER_PID = 10000,
};

static char path[PATH_MAX];
static struct stat identity;
/* Bytes handed out, bytes in the file, and the most that events may take. */
static size_t length, allocated, cap;
static enum stop_cause cap_cause;

/*
 * Successive recordings are mapped at successive addresses, and a finished one is replaced by plain memory,
 * so a thread that still holds one of its records writes to no effect.
 */
static char *arena, *arena_next, *arena_end;

static size_t round_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

static void *map(void *at, size_t bytes, int protection, int flags, int fd)
{
    long address = syscall(SYS_mmap, at, bytes, protection, flags | (at ? MAP_FIXED : 0), fd, 0L);
    return address == -1 ? NULL : (void *)address;
}

void *map_anonymous(void *at, size_t bytes, int protection)
{
    return map(at, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

size_t address_space_share(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur / 8;
}

static char *arena_room(size_t span, bool repeatedly)
{
    if ((size_t)(arena_end - arena_next) >= span) {
        return arena_next;
    }
    /* Addresses are used again only where they are scarce: a record may be held for any length of time. */
    size_t share = address_space_share();
    if (share != SIZE_MAX && (size_t)(arena_end - arena) >= 2 * span) {
        return arena_next = arena;
    }
    if (span > share / (repeatedly ? 2 : 1)) {
        errno = ENOMEM;
        return NULL;
    }
    for (size_t times = repeatedly ? ARENA_RECORDINGS : 1; times; times /= 2) {
        char *room = times * span > share ? NULL : map_anonymous(NULL, times * span + STEP, PROT_NONE);
        if (room) {
            room = (char *)round_up((uintptr_t)room, STEP);
            arena_end = room + times * span;
            return arena = arena_next = room;
        }
    }
    return NULL;
}

/*
 * A write fills the page cache in large pieces, where faults would read it in page by page. On a file system
 * that copies on write, it is also the first to learn that there is no room. Returns an errno.
 */
static int cache_zeros(int fd, size_t until)
{
    static char zeros[STEP];
    size_t bytes = until - allocated;
    bool failed = syscall(SYS_pwrite64, fd, zeros, bytes < STEP ? bytes : STEP, allocated) < 0;
    return failed && (errno == ENOSPC || errno == EDQUOT || errno == EIO) ? errno : 0;
}

static struct stop system_error(int error)
{
    return (struct stop){.cause = error ? STOP_SYSTEM_ERROR : STOP_NONE, .error = error};
}

static struct stop reserve_blocks(int fd, size_t until)
{
    struct stat now;
    if (fstat(fd, &now)) {
        return system_error(errno);
    }
    if (now.st_ino != identity.st_ino || now.st_dev != identity.st_dev) {
        return (struct stop){.cause = STOP_FILE_GONE, .error = ENOENT};
    }
    int error = EINTR;
    for (int tries = 0; tries < 100 && error == EINTR; tries++) {
        error = posix_fallocate(fd, allocated, until - allocated);
    }
    return system_error(error ?: cache_zeros(fd, until));
}

/* The blocks are allocated first: a write to a hole on a full disk would be SIGBUS. */
static struct stop allocate(size_t until)
{
    struct rlimit limit;
    if (until > session.span) {
        return (struct stop){.cause = cap_cause, .error = EFBIG};
    }
    if (!getrlimit(RLIMIT_FSIZE, &limit) && until > limit.rlim_cur) {
        return (struct stop){.cause = STOP_FILE_SIZE_LIMIT, .error = EFBIG};
    }
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        bool gone = errno == ENOENT || errno == ENOTDIR || errno == ESTALE;
        return (struct stop){.cause = gone ? STOP_FILE_GONE : STOP_SYSTEM_ERROR, .error = errno};
    }
    struct stop failure = reserve_blocks(fd, until);
    close(fd);
    if (failure.cause) {
        return failure;
    }
    /* One call instead of a fault per page. Kernels before 5.14 say EINVAL, and take the faults. */
    size_t from = allocated - allocated % getpagesize();
    if (syscall(SYS_madvise, (char *)session.header + from, until - from, MADV_POPULATE_WRITE) &&
        errno == EFAULT) {
        return system_error(EFAULT);
    }
    allocated = until;
    return system_error(0);
}

static struct stop extend(size_t bytes)
{
    size_t needed = length + bytes + sizeof(struct chunk_header), stepped = round_up(needed, STEP);
    bool in_steps = needed > STEPS_FROM && stepped <= cap;
    bool has_room = needed <= allocated || (in_steps && !allocate(stepped).cause);
    struct stop failure = has_room ? system_error(0) : allocate(needed);
    length += failure.cause ? 0 : bytes;
    return failure;
}

static int create(const char *prefix)
{
    char host[64] = "";
    gethostname(host, sizeof(host) - 1);
    for (char *slash; (slash = strchr(host, '/'));) {
        *slash = '_';
    }
    for (int serial = 0; serial < MAX_FILES_PER_PID; serial++) {
        if (snprintf(path, sizeof(path), "%s%s-%d-%d.ucxtrace", prefix, host, getpid(), serial) >=
            (int)sizeof(path)) {
            errno = ENAMETOOLONG;
            break;
        }
        int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd >= 0 || errno != EEXIST) {
            return fd;
        }
    }
    return -1;
}

int file_open(const char *prefix, uint64_t max_bytes, bool repeatedly)
{
    int fd = create(prefix);
    if (fd < 0) {
        return errno;
    }
    fstat(fd, &identity);
    length = allocated = 0;
    /* Under a limit on address space, a lower cap is better than no trace. */
    char *room;
    for (cap = max_bytes;; cap /= 2) {
        session.span = round_up(cap + BEYOND_CAP, STEP);
        if ((room = arena_room(session.span, repeatedly)) || !cap) {
            break;
        }
    }
    cap_cause = cap < max_bytes ? STOP_ADDRESS_SPACE : STOP_SIZE_CAP;
    session.header = room ? map(room, session.span, PROT_READ | PROT_WRITE, MAP_SHARED, fd) : NULL;
    int error = session.header ? (int)extend(BLOCK_BYTES).error : errno;
    close(fd);
    if (!error && session.span > STEPS_FROM) {
        syscall(SYS_madvise, room + STEPS_FROM, session.span - STEPS_FROM, MADV_HUGEPAGE);
    }
    if (error) {
        file_detach();
        unlink(path);
    }
    return error;
}

void file_detach(void)
{
    char *base = (char *)session.header;
    size_t used = round_up(length, STEP);
    if (base) {
        map_anonymous(base, used, PROT_READ | PROT_WRITE);
        map_anonymous(base + used, session.span - used, PROT_NONE);
        arena_next = base + used;
    }
    session.header = NULL;
}

static bool add_chunk(struct writer *writer, enum stream stream)
{
    struct cursor *cursor = &writer->cursors[stream];
    bool capped = !streams[stream].cells;
    size_t bytes = stream == STREAM_TALLY                ? TALLY_CHUNK
                   : !cursor->chunk_bytes                ? BLOCK_BYTES
                   : cursor->chunk_bytes < LARGEST_CHUNK ? 2 * cursor->chunk_bytes
                                                         : LARGEST_CHUNK;
    struct file_header *header = session.header;
    struct chunk_header *chunk = (struct chunk_header *)((char *)header + length);
    uint64_t began = ticks();
    bool over_cap = capped && length + bytes + sizeof(*chunk) > cap;
    struct stop failure = over_cap ? (struct stop){.cause = cap_cause} : extend(bytes);
    if (failure.cause) {
        session_stop_events(failure);
        if (stream == STREAM_TALLY) {
            stop_note(&header->counts_stopped, failure);
        }
        if (!over_cap) {
            header_flag(header, FILE_DISK_FULL);
        }
        return false;
    }
    *chunk = (struct chunk_header){0, stream, bytes, writer->thread_id, clock_read_both()};
    COMMIT(chunk->check, CHUNK_MAGIC ^ writer_ref(writer, chunk) ^ stream ^ bytes);
    *cursor = (struct cursor){(char *)(chunk + 1), (char *)chunk + bytes, bytes};
    ((struct chunk_header *)cursor->end)->length = UINT32_MAX;
    /* A reader takes a chunk that is unfinished within this length for damage. */
    COMMIT(header->length, length);
    header_flag(header, FILE_END_MARKED);
    header_seen(header, chunk->clock);
    header->growth_ticks += capped ? ticks() - began : 0;
    return true;
}

void writer_attach(struct writer *writer)
{
    memset(writer->cursors, 0, sizeof(writer->cursors));
    writer->thread_id = syscall(SYS_gettid);
    writer->base = (char *)session.header;
    writer->span = session.span;
    writer->generation = session.generation;
}

/* A thread's first chunks are made before its first clock read, or they would be timed as its first
 * operation. */
void writer_prepare(struct writer *writer)
{
    for (int stream = 0; stream < STREAM_COUNT && !session.full; stream++) {
        if (!streams[stream].cells) {
            add_chunk(writer, stream);
        }
    }
}

void *writer_grow(struct writer *writer, enum stream stream, size_t size)
{
    struct cursor *cursor = &writer->cursors[stream];
    bool capped = !streams[stream].cells;
    void *record = NULL;
    if (!capped || !session.full) {
        int saved_errno = errno;
        lock();
        if (writer->generation == session.generation && session.header &&
            ((size_t)(cursor->end - cursor->next) >= size || add_chunk(writer, stream))) {
            record = cursor->next;
            cursor->next += size;
        }
        unlock();
        errno = saved_errno;
    }
    if (record) {
        return record;
    }
    if (capped && writer->generation == session.generation) {
        __atomic_fetch_add(&((struct file_header *)writer->base)->dropped, 1, __ATOMIC_RELAXED);
    }
    return memset(writer->scratch.bytes, 0, size);
}

void writer_retract(struct writer *writer, enum stream stream, void *record, size_t size)
{
    struct cursor *cursor = &writer->cursors[stream];
    /* A release store holds back only what precedes it, and the fields must not be wiped before `kind`. */
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memset(record, 0, size);
    if (cursor->next == (char *)record + size) {
        cursor->next = record;
    } else if (record == writer->scratch.bytes && writer->generation == session.generation) {
        __atomic_fetch_sub(&((struct file_header *)writer->base)->dropped, 1, __ATOMIC_RELAXED);
    }
}
