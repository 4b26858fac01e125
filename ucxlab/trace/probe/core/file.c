/*
 * The trace file. All of it is mapped, but only its header and its pages are touched that way: blocks are
 * written.
 *
 * Mappings are made by raw system calls because UCX watches libc's, and its handlers take locks that the
 * calling thread may hold. The descriptor is checked before each use, because the program may close it and
 * reuse its number.
 */
#include "core/file.h"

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
    /* A multiple of every size of page. */
    STEP = 2 << 20,
    /* Blocks leave an eighth of the cap, or this much, to the pages that are made later. */
    LARGEST_RESERVE = 1 << 20,
    /* Room for pages, which the size cap does not stop. */
    BEYOND_CAP = 4 << 20,
    /* Out of the way of the numbers that a program expects to get. */
    HIGH_DESCRIPTOR = 1000,
    ARENA_RECORDINGS = 8,
    MAX_FILES_PER_PID = 10000,
    /* As in record/manifest.py. Beyond it, trying each number in turn would take long. */
    MOST_NUMBERED = 64,
};

static char path[PATH_MAX];
static struct stat identity;
static int descriptor = -1;
static size_t length, cap;
static enum stop_cause cap_cause;

/*
 * Successive recordings are mapped at successive addresses, and a finished one is replaced by plain memory,
 * so a thread that still holds one of its records writes to no effect.
 */
static char *arena, *arena_next, *arena_end;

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

bool file_maps(const void *address)
{
    return (const char *)address >= arena && (const char *)address < arena_end;
}

static struct stop system_error(int error)
{
    return (struct stop){.cause = STOP_SYSTEM_ERROR, .error = error};
}

static bool is_ours(int fd, struct stat *now)
{
    return !fstat(fd, now) && now->st_ino == identity.st_ino && now->st_dev == identity.st_dev;
}

static void keep_descriptor(int fd)
{
    struct rlimit limit;
    bool roomy = getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur > HIGH_DESCRIPTOR;
    descriptor = fcntl(fd, F_DUPFD_CLOEXEC, roomy ? HIGH_DESCRIPTOR : (int)limit.rlim_cur - 1);
    if (descriptor < 0) {
        descriptor = fd;
    } else {
        close(fd);
    }
}

static struct stop check_descriptor(void)
{
    const struct stop gone = {.cause = STOP_FILE_GONE, .error = ENOENT};
    struct stat now;
    if (!is_ours(descriptor, &now)) {
        int fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (fd < 0) {
            return errno == ENOENT || errno == ENOTDIR || errno == ESTALE ? gone : system_error(errno);
        }
        if (!is_ours(fd, &now)) {
            close(fd);
            return gone;
        }
        keep_descriptor(fd);
    }
    bool cut = (size_t)now.st_size < length;
    return !now.st_nlink ? gone : (struct stop){.cause = cut ? STOP_FILE_CHANGED : STOP_NONE};
}

size_t file_length(void)
{
    return length;
}

bool file_has_room(size_t bytes)
{
    return length + bytes + (cap / 8 < LARGEST_RESERVE ? cap / 8 : LARGEST_RESERVE) <= cap;
}

struct stop file_cap_reached(void)
{
    return (struct stop){.cause = cap_cause, .error = EFBIG};
}

struct stop file_write(const struct iovec parts[2], size_t offset)
{
    size_t bytes = parts[0].iov_len + parts[1].iov_len;
    struct rlimit limit;
    guard_renew();
    struct stop failure = check_descriptor();
    if (failure.cause) {
        return failure;
    }
    /* A write that began past this limit would raise SIGXFSZ. */
    if (!getrlimit(RLIMIT_FSIZE, &limit) && offset + bytes > limit.rlim_cur) {
        return (struct stop){.cause = STOP_FILE_SIZE_LIMIT, .error = EFBIG};
    }
    ssize_t written = pwritev(descriptor, parts, 2, offset);
    for (int tries = 0; tries < 100 && written < 0 && errno == EINTR; tries++) {
        written = pwritev(descriptor, parts, 2, offset);
    }
    if (written >= 0 && (size_t)written < bytes) {
        /* Only the next write says why. */
        errno = ENOSPC;
        written = pwrite(descriptor, "", 1, offset + written) < 0 ? -1 : written;
    }
    return (size_t)written == bytes ? failure : system_error(errno);
}

struct stop file_read(void *bytes, size_t count, size_t offset)
{
    struct stop failure = check_descriptor();
    return failure.cause || pread(descriptor, bytes, count, offset) == (ssize_t)count ? failure
                                                                                      : system_error(EIO);
}

/* The zeros are written, so that a full disk is an error here, and no fault later. */
struct stop file_reserve(size_t bytes, struct chunk_header **chunk)
{
    static char zeros[64 << 10];
    if (length + bytes > session.span) {
        return file_cap_reached();
    }
    for (size_t done = 0; done < bytes; done += sizeof(zeros)) {
        size_t part = bytes - done < sizeof(zeros) ? bytes - done : sizeof(zeros);
        struct stop failure = file_write((struct iovec[]){{zeros, part}, {zeros, 0}}, length + done);
        if (failure.cause) {
            return failure;
        }
    }
    /* One call instead of a fault per page. Kernels before 5.14 say EINVAL, and take the faults. */
    size_t from = length - length % getpagesize();
    if (syscall(SYS_madvise, (char *)session.header + from, length + bytes - from, MADV_POPULATE_WRITE) &&
        errno == EFAULT) {
        return system_error(EFAULT);
    }
    *chunk = (struct chunk_header *)((char *)session.header + length);
    return (struct stop){0};
}

void file_grew(size_t bytes)
{
    length += bytes;
    /* A reader takes a chunk that is unfinished within this length for damage. */
    COMMIT(session.header->length, length);
}

void file_publish(struct chunk_header *chunk, struct chunk_header fields)
{
    memcpy(chunk, &fields, offsetof(struct chunk_header, number));
    COMMIT(chunk->check, chunk_check(fields, length));
    if (fields.type != CHUNK_OPEN_BLOCK) {
        checksums_note_page(length, fields.length);
    }
    file_grew(fields.length);
    __atomic_fetch_add(&session.header->pages, 1, __ATOMIC_RELEASE);
}

static int create(const char *prefix)
{
    char host[64] = "";
    gethostname(host, sizeof(host) - 1);
    for (char *slash; (slash = strchr(host, '/'));) {
        *slash = '_';
    }
    /* A rank's prefix ends in a dot. Its files are only numbered, to be found without a listing. */
    char own[96] = "";
    if (!*prefix || prefix[strlen(prefix) - 1] != '.') {
        snprintf(own, sizeof(own), "%s-%d-", host, getpid());
    }
    for (int serial = 0; serial < MAX_FILES_PER_PID; serial++) {
        if (serial == MOST_NUMBERED && !*own) {
            snprintf(own, sizeof(own), "%s-%d-", host, getpid());
        }
        if (snprintf(path, sizeof(path), "%s%s%d.ucxtrace", prefix, own, serial) >= (int)sizeof(path)) {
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

int file_open(const char *prefix, enum level level, bool repeatedly)
{
    uint64_t max_bytes = level >= LEVEL_PROFILE ? session.max_bytes : 0;
    int fd = create(prefix);
    if (fd < 0) {
        return errno;
    }
    fstat(fd, &identity);
    keep_descriptor(fd);
    length = 0;
    checksums_begin();
    /* Under a limit on address space, a lower cap is better than no trace. */
    char *room;
    for (cap = max_bytes;; cap /= 2) {
        session.span = round_up(cap + cap / 4 + BEYOND_CAP, STEP);
        if ((room = arena_room(session.span, repeatedly)) || !cap) {
            break;
        }
    }
    cap_cause = cap < max_bytes ? STOP_ADDRESS_SPACE : STOP_SIZE_CAP;
    session.header = room ? map(room, session.span, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor) : NULL;
    struct chunk_header *first;
    struct stop failure = session.header ? file_reserve(PAGE_BYTES, &first) : system_error(errno);
    length = PAGE_BYTES;
    if (!failure.cause && level == LEVEL_EVENTS) {
        failure = blocks_begin();
    }
    if (failure.cause) {
        file_detach(false);
        unlink(path);
    }
    return failure.cause ? (int)failure.error ?: EIO : 0;
}

void file_detach(bool with_checksums)
{
    char *base = (char *)session.header;
    size_t used = round_up(length, STEP);
    if (base) {
        map_anonymous(base, used, PROT_READ | PROT_WRITE);
        map_anonymous(base + used, session.span - used, PROT_NONE);
        arena_next = base + used;
    }
    session.header = NULL;
    if (with_checksums) {
        checksums_write();
    }
    struct stat now;
    if (is_ours(descriptor, &now)) {
        close(descriptor);
    }
    descriptor = -1;
}
