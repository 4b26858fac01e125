/* Starting and stopping a recording: on request from Python, or at first use of UCX under `ucxlab record`. */
#include "core/probe.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_UNOBSERVED = 16 };

struct session session;

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int lock_depth, cancel_state;
/* Writes the records that describe objects, under the lock, for whichever thread makes them. */
static struct writer shared_writer;
static const char *unobserved[MAX_UNOBSERVED];

static struct {
    char *prefix;
    int level;
    uint64_t max_bytes;
    bool keep_last, looked_at_environment, by_environment, follow_forks;
} wanted;

/* A thread cancelled in one of the probe's system calls would keep this lock, and UCX's. */
void lock(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    pthread_mutex_lock(&mutex);
    if (!lock_depth++) {
        cancel_state = state;
    }
}

void unlock(void)
{
    int state = --lock_depth ? PTHREAD_CANCEL_DISABLE : cancel_state;
    pthread_mutex_unlock(&mutex);
    pthread_setcancelstate(state, NULL);
}

void *session_append(enum stream stream, size_t size)
{
    if (!session.header || wanted.level < streams[stream].level) {
        return NULL;
    }
    void *record = writer_append(&shared_writer, stream, size);
    return writer_ref(&shared_writer, record) ? record : NULL;
}

void session_note(enum text_kind kind, const char *text, size_t length)
{
    for (struct text_record *record; length && (record = session_append(STREAM_TEXT, sizeof(*record)));) {
        size_t piece = record->length = length < sizeof(record->text) ? length : sizeof(record->text);
        memcpy(record->text, text, piece);
        text += piece;
        length -= piece;
        record->continues = length > 0;
        COMMIT(record->kind, kind);
    }
}

void session_note_unobserved(const char *what)
{
    lock();
    for (int i = 0; i < MAX_UNOBSERVED && unobserved[i] != what; i++) {
        if (!unobserved[i]) {
            unobserved[i] = what;
            session_note(TEXT_UNOBSERVED, what, strlen(what));
            break;
        }
    }
    unlock();
}

void stop_note(struct stop *place, struct stop why)
{
    session.stopped_at = session.stopped_at ?: ticks();
    if (!place->cause) {
        place->ticks = session.stopped_at;
        place->error = why.error;
        COMMIT(place->cause, why.cause);
    }
}

void session_stop_events(struct stop why)
{
    lock();
    if (session.header) {
        stop_note(&session.header->events_stopped, why);
    }
    unlock();
}

void header_flag(struct file_header *header, enum file_flag flag)
{
    __atomic_fetch_or(&header->flags, flag, __ATOMIC_RELEASE);
}

/* Threads do this with no lock. One store keeps the ticks of one reading from the time of another. */
void header_seen(struct file_header *header, struct clock_pair now)
{
    typedef uint64_t pair __attribute__((vector_size(16), aligned(8), may_alias));
    *(volatile pair *)&header->end = (pair){now.ticks, now.ns};
}

static void detach(int next_level, bool with_checksums)
{
    COMMIT(session.level, next_level);
    session.generation++;
    file_detach(with_checksums);
}

static void after_fork_in_child(void)
{
    mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    lock_depth = 0;
    pthread_setcancelstate(cancel_state, NULL);
    if (session.header) {
        /* Nobody will stop a followed child's recording, so it lasts as one under `ucxlab record` does. */
        wanted.by_environment |= wanted.follow_forks;
        detach(wanted.by_environment ? LEVEL_FORKED : LEVEL_OFF, false);
        recording_ended();
    }
}

/* Before UCX registers its own, so that ours takes the lock last: UCX calls the hooks with its locks held. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock, unlock, after_fork_in_child);
}

static int start(void)
{
    session.millisecond = clock_choose();
    session.level = LEVEL_OFF;
    session.stopped_at = 0;
    session.max_bytes = wanted.max_bytes;
    session.keeps_last = wanted.keep_last;
    uint64_t cost = wanted.level == LEVEL_EVENTS ? recording_measure_cost() : 0;
    int error = file_open(wanted.prefix, wanted.level, !wanted.by_environment);
    if (error) {
        return error;
    }
    struct file_header *header = session.header;
    *header = (struct file_header){.version = FORMAT_VERSION,
                                   .level = wanted.level,
                                   .flags = wanted.keep_last ? FILE_KEEPS_LAST : 0,
                                   .length = header->length,
                                   .pages = header->pages,
                                   .wall_ns = clock_ns(CLOCK_REALTIME),
                                   .ticks_per_1000_events = cost};
    header->start = header->end = clock_read_both();
    identity_fill(header);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memcpy(header->magic, "UCXTRACE", sizeof(header->magic));

    session.generation++;
    writer_attach(&shared_writer);
    session_append(STREAM_TALLY, sizeof(struct tally_record));
    identity_note();
    for (int i = 0; i < MAX_UNOBSERVED && unobserved[i]; i++) {
        session_note(TEXT_UNOBSERVED, unobserved[i], strlen(unobserved[i]));
    }
    recording_began();
    exit_watch();
    COMMIT(session.level, wanted.level);
    return 0;
}

static void read_environment(void)
{
    const char *prefix = getenv("UCXLAB_RECORD"), *level = getenv("UCXLAB_RECORD_LEVEL"),
               *max_bytes = getenv("UCXLAB_RECORD_MAX_BYTES");
    wanted.looked_at_environment = true;
    if (prefix && level && max_bytes && (wanted.prefix = strdup(prefix))) {
        wanted.level = !strcmp(level, "counts")    ? LEVEL_COUNTS
                       : !strcmp(level, "profile") ? LEVEL_PROFILE
                                                   : LEVEL_EVENTS;
        wanted.max_bytes = strtoull(max_bytes, NULL, 10);
        wanted.keep_last = !strcmp(getenv("UCXLAB_RECORD_KEEP") ?: "", "last");
        wanted.by_environment = true;
    }
}

/* Whether a message could take stderr past the limit on a file's size, which would raise SIGXFSZ. */
static bool stderr_is_full(void)
{
    struct rlimit limit;
    struct stat file;
    return !getrlimit(RLIMIT_FSIZE, &limit) && !fstat(STDERR_FILENO, &file) && S_ISREG(file.st_mode) &&
           file.st_size + strlen(wanted.prefix) + 256 > limit.rlim_cur;
}

void session_start_if_asked(void)
{
    int saved_errno = errno;
    lock();
    bool first = !wanted.looked_at_environment;
    if (first) {
        read_environment();
    }
    int error = (first && wanted.by_environment) || level() == LEVEL_FORKED ? start() : 0;
    if (error && !stderr_is_full()) {
        fprintf(stderr, "ucxlab: this process runs untraced: cannot write %s*: %s\n", wanted.prefix,
                strerror(error));
    }
    guard_renew();
    unlock();
    errno = saved_errno;
}

EXPORT int ucxlab_probe_busy(void)
{
    session_start_if_asked();
    return session.header || wanted.by_environment;
}

/* Returns 0, or an errno: EBUSY while another recording runs. */
EXPORT int ucxlab_probe_start(const char *prefix, int level, uint64_t max_bytes, bool keep_last)
{
    int error = EBUSY;
    lock();
    if (!ucxlab_probe_busy()) {
        free(wanted.prefix);
        wanted.prefix = strdup(prefix);
        wanted.level = level;
        wanted.max_bytes = max_bytes;
        wanted.keep_last = keep_last;
        error = wanted.prefix ? start() : ENOMEM;
    }
    unlock();
    return error;
}

EXPORT void ucxlab_probe_follow_forks(bool follow)
{
    lock();
    wanted.follow_forks = follow;
    unlock();
}

static void mark_closed(struct file_header *header)
{
    guard_renew();
    header_seen(header, clock_read_both());
    header_flag(header, FILE_CLOSED);
}

void session_exit(void)
{
    struct file_header *header = __atomic_load_n(&session.header, __ATOMIC_ACQUIRE);
    if (!header) {
        return;
    }
    mark_closed(header);
    if (pthread_mutex_trylock(&mutex)) {
        return;
    }
    /* A child of vfork shares this memory, and must not end its parent's recording. */
    if (!lock_depth && session.header && session.header->pid == (uint32_t)getpid()) {
        lock();
        detach(LEVEL_OFF, true);
        unlock();
    }
    pthread_mutex_unlock(&mutex);
}

EXPORT void ucxlab_probe_stop(void)
{
    lock();
    if (session.header && !wanted.by_environment) {
        mark_closed(session.header);
        detach(LEVEL_OFF, true);
        recording_ended();
    }
    unlock();
}
