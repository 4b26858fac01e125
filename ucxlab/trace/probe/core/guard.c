/*
 * Touching a mapped page that its file no longer backs raises SIGBUS. The guard puts plain memory in its
 * place, and passes every other SIGBUS to the handler that would have had it.
 *
 * A handler that is installed later may pass signals on to the one that it found. So each handler that the
 * guard covers gets an entry point of its own, and no signal goes round in a circle.
 */
#include "core/file.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* libc's own. libucs defines a `sigaction` that will not replace its handlers. */
int __sigaction(int number, const struct sigaction *action, struct sigaction *old);

enum { LAYERS = 16 };

static struct sigaction covered[LAYERS];
static unsigned layers;

/* The kernel kills a thread that faults with the signal blocked, so a guarded one only seems to block it. */
static __thread bool guarded __attribute__((tls_model("initial-exec")));
static __thread bool seems_blocked __attribute__((tls_model("initial-exec")));

static const uint64_t BUS_BIT = 1 << (SIGBUS - 1);

/* Returns the mask as it was. */
static uint64_t change_mask(int how, uint64_t bits)
{
    uint64_t old = 0;
    syscall(SYS_rt_sigprocmask, how, &bits, &old, sizeof(bits));
    return old;
}

static void unblock(void)
{
    change_mask(SIG_UNBLOCK, BUS_BIT);
}

/* A signal that was sent to a thread which seems to block it must stay pending, or go to another. */
static void put_back(const siginfo_t *info, ucontext_t *context)
{
    int saved_errno = errno;
    change_mask(SIG_BLOCK, BUS_BIT);
    sigaddset(&context->uc_sigmask, SIGBUS);
    if (info->si_code == SI_TKILL) {
        raise(SIGBUS);
    } else {
        kill(getpid(), SIGBUS);
    }
    errno = saved_errno;
}

static bool mend(const siginfo_t *info)
{
    int saved_errno = errno;
    size_t page = getpagesize();
    bool mended =
        info->si_code > 0 && file_maps(info->si_addr) &&
        map_anonymous((void *)((uintptr_t)info->si_addr / page * page), page, PROT_READ | PROT_WRITE);
    struct file_header *header = __atomic_load_n(&session.header, __ATOMIC_ACQUIRE);
    if (mended && header) {
        /* The header may be gone too. */
        unblock();
        header_flag(header, FILE_FAULTED);
        stop_note(&header->events_stopped, (struct stop){.cause = STOP_SYSTEM_ERROR, .error = EFAULT});
    }
    errno = saved_errno;
    return mended;
}

static void on_signal(int layer, int number, siginfo_t *info, void *context)
{
    const struct sigaction *theirs = &covered[layer], usual = {.sa_handler = SIG_DFL};
    bool recurs = info && info->si_code > 0 && info->si_code != BUS_MCEERR_AO;
    if ((info && mend(info)) || (theirs->sa_handler == SIG_IGN && !recurs)) {
        return;
    }
    if (seems_blocked && !recurs && info && context) {
        put_back(info, context);
        return;
    }
    bool handled = theirs->sa_handler != SIG_DFL && theirs->sa_handler != SIG_IGN;
    if (!handled || theirs->sa_flags & SA_RESETHAND) {
        __sigaction(number, &usual, NULL);
    }
    if (handled) {
        theirs->sa_sigaction(number, info, context);
    } else if (!recurs) {
        raise(number);
    }
}

/* clang-format off */
#define EACH_LAYER(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define DEFINE_ENTRY(layer) \
    static void entry_##layer(int number, siginfo_t *info, void *context) \
    { \
        on_signal(layer, number, info, context); \
    }
#define NAME_ENTRY(layer) entry_##layer,

EACH_LAYER(DEFINE_ENTRY)
static void (*const entries[LAYERS])(int, siginfo_t *, void *) = {EACH_LAYER(NAME_ENTRY)};
/* clang-format on */

static const struct sigaction *covered_by(const void *handler)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        if (handler == (void *)entries[layer]) {
            return &covered[layer];
        }
    }
    return NULL;
}

static void cover(void)
{
    struct sigaction action;
    if (!session.header || __sigaction(SIGBUS, NULL, &action) || covered_by(action.sa_handler)) {
        return;
    }
    unsigned layer = 0, used = __atomic_load_n(&layers, __ATOMIC_RELAXED);
    while (layer < used && layer < LAYERS &&
           (covered[layer].sa_handler != action.sa_handler || covered[layer].sa_flags != action.sa_flags)) {
        layer++;
    }
    layer = layer == used ? __atomic_fetch_add(&layers, 1, __ATOMIC_RELAXED) : layer;
    if (layer < LAYERS) {
        covered[layer] = action;
        action.sa_sigaction = entries[layer];
        action.sa_flags = (action.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
        __sigaction(SIGBUS, &action, NULL);
    }
}

void guard_renew(void)
{
    if (session.header) {
        cover();
        guarded = true;
        if (change_mask(SIG_BLOCK, 0) & BUS_BIT) {
            seems_blocked = true;
            unblock();
        }
    }
}

static __typeof__(sigaction) *next_sigaction;
static __typeof__(signal) *next_signal;
static __typeof__(sigprocmask) *next_sigprocmask, *next_pthread_sigmask;

/* Ahead of time, since they may be called from a handler. */
__attribute__((constructor)) static void find_next(void)
{
    next_sigprocmask = dlsym(RTLD_NEXT, "sigprocmask");
    next_pthread_sigmask = dlsym(RTLD_NEXT, "pthread_sigmask");
    next_sigaction = dlsym(RTLD_NEXT, "sigaction");
    next_signal = dlsym(RTLD_NEXT, "signal");
}

/* Where the probe is preloaded, a new handler is covered at once, and the program sees only its own. */
EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    if (!next_sigaction) {
        find_next();
    }
    int result = next_sigaction(number, action, old);
    if (number == SIGBUS && !result) {
        if (old && covered_by(old->sa_handler)) {
            *old = *covered_by(old->sa_handler);
        }
        cover();
    }
    return result;
}

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
    if (!next_signal) {
        find_next();
    }
    sighandler_t old = next_signal(number, handler);
    if (number == SIGBUS && old != SIG_ERR) {
        cover();
    }
    return covered_by(old) ? covered_by(old)->sa_handler : old;
}

static int set_mask(__typeof__(sigprocmask) **next, int how, const sigset_t *set, sigset_t *old)
{
    if (!*next) {
        find_next();
    }
    if (!guarded) {
        return (*next)(how, set, old);
    }
    bool named = set && sigismember(set, SIGBUS) == 1, before = seems_blocked;
    bool blocks = named && how != SIG_UNBLOCK;
    if (named || (set && how == SIG_SETMASK)) {
        seems_blocked = false;
    }
    int result = (*next)(how, set, old);
    if (result) {
        seems_blocked = before;
        return result;
    }
    if (old && before) {
        sigaddset(old, SIGBUS);
    }
    if (blocks) {
        guard_renew();
    }
    return result;
}

EXPORT int sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
    return set_mask(&next_sigprocmask, how, set, old);
}

EXPORT int pthread_sigmask(int how, const sigset_t *set, sigset_t *old)
{
    return set_mask(&next_pthread_sigmask, how, set, old);
}
