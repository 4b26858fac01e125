/* Which operations are timed, and how those that overlap share their time. */
#include "totals/ops.h"

#include <sched.h>

enum {
    /* After this many in a row that took under 2 µs, one in SAMPLE is timed, until one of those is slower. */
    CALM = 1024,
    QUICK_IN_A_MILLISECOND = 500,
    SAMPLE = 256,
    EPOCH_SCALES = sizeof(epochs.ended) / sizeof(epochs.ended[0]),
    EPOCHS_KEPT = sizeof(epochs.ended[0]) / sizeof(uint64_t),
    SCALE_BITS = 4,
    POLLS_PER_CLOCK_READ = 64,
};

struct epochs epochs;

/* An operation inside MPI needs no share: the time is its call's. */
static bool shares(const struct pending *pending)
{
    return !(pending->opened->place >> PLACE_FUNCTION);
}

/* Each moment goes in equal parts to the operations that a thread has open. Returns the running sum of one
 * part. */
static double turn_at(struct totals *totals, uint64_t now, int change)
{
    while (UNLIKELY(__atomic_exchange_n(&totals->busy, true, __ATOMIC_ACQUIRE))) {
        sched_yield();
    }
    if (now > totals->changed) {
        totals->turn += totals->open ? (double)(now - totals->changed) / totals->open : 0;
        totals->changed = now;
    }
    totals->open += change;
    double turn = totals->turn;
    COMMIT(totals->busy, false);
    return turn;
}

/* Gaps of random length, so that no rhythm in the program can line up with them. */
static uint32_t next_gap(struct totals *totals)
{
    totals->random = totals->random * 6364136223846793005 + 1442695040888963407;
    return 1 + (totals->random >> 33) % (2 * SAMPLE - 1);
}

void pending_start_clock(struct pending *pending)
{
    struct totals *totals = &pending->owner->totals;
    struct total *opened = pending->opened;
    bool calm = __atomic_load_n(&opened->calm, __ATOMIC_RELAXED) >= CALM;
    pending->timing = __atomic_load_n(&opened->skip, __ATOMIC_RELAXED) ? SAMPLED : TIMED;
    __atomic_store_n(&opened->skip, calm ? next_gap(totals) : 0, __ATOMIC_RELAXED);
    pending->start = ticks();
    pending->turn = shares(pending) ? turn_at(totals, pending->start, 1) : 0;
}

static void note_pace(struct total *opened, bool quick)
{
    uint32_t calm = __atomic_load_n(&opened->calm, __ATOMIC_RELAXED);
    __atomic_store_n(&opened->calm, quick ? calm + (calm < CALM) : 0, __ATOMIC_RELAXED);
    if (!quick) {
        __atomic_store_n(&opened->skip, 0, __ATOMIC_RELAXED);
    }
}

static void epoch_end(uint32_t epoch, uint64_t now)
{
    for (int scale = 0; scale < EPOCH_SCALES; scale++, epoch >>= SCALE_BITS) {
        epochs.ended[scale][epoch % EPOCHS_KEPT] = now;
        if (epoch % (1 << SCALE_BITS)) {
            break;
        }
    }
}

/* For an old one, that of a later one: by at most a sixteenth of the epochs since. */
static uint64_t epoch_ended_at(uint32_t epoch)
{
    uint32_t age = __atomic_load_n(&epochs.now, __ATOMIC_ACQUIRE) - epoch;
    int scale = 0;
    for (; age >= EPOCHS_KEPT; age >>= SCALE_BITS, scale++) {
        epoch = (epoch >> SCALE_BITS) + (epoch % (1 << SCALE_BITS) != 0);
    }
    return epochs.ended[scale][epoch % EPOCHS_KEPT];
}

void pending_stop_clock(struct thread *thread, const struct pending *pending, struct total_record *record,
                        bool polled)
{
    uint64_t now = ticks(), took;
    struct totals *owner = &pending->owner->totals;
    unsigned weight = pending->timing == SAMPLED && !polled ? SAMPLE : 1;
    double own;
    if (pending->timing) {
        took = since(pending->start, now);
        own = shares(pending) ? turn_at(owner, now, -1) - pending->turn : 0;
        record->timed++;
    } else {
        took = since(epoch_ended_at(pending->epoch), now);
        own = shares(pending) ? (double)took / (1 + __atomic_load_n(&owner->open, __ATOMIC_RELAXED)) : 0;
    }
    total_add_time(record, took, weight);
    record->own_ticks += (uint64_t)(own * weight + 0.5);
    bool waited = polled && pending->timing != TIMED;
    note_pace(pending->opened, !waited && took * QUICK_IN_A_MILLISECOND < session.millisecond);
    totals_show_life(thread, now);
}

void pending_remember(const struct pending *pending, struct total_record *record)
{
    struct total *opened = pending->opened;
    uint8_t kind = opened->outcome;
    bool sized = (uint8_t)(opened->outcome >> OUTCOME_SIZE);
    struct ucp_library *ucp = only_ucp;
    if (ucp && pending->route.transport &&
        ((kind == OP_TAG_SEND && sized) || (kind == OP_TAG_RECV && !ucp->receives_silently))) {
        pending->owner->totals.ucp = ucp;
        *repeat_at(pending->owner, opened->place, kind == OP_TAG_RECV) =
            (struct repeat){.not_place = ~opened->place,
                            .nbytes = pending->route.nbytes,
                            .opened = opened,
                            .open = opened->record,
                            .record = record,
                            .eager = eager_key(pending->route.nbytes, pending->route.transport),
                            .route = pending->route.all};
    }
}

void pending_abandon(struct thread *thread, struct pending *pending)
{
    if (pending->timing && shares(pending)) {
        turn_at(&thread->totals, ticks(), -1);
    }
    pending->timing = UNTIMED;
    pending_count(thread, pending, (ucs_status_t)TOTAL_UNFOLLOWED, false);
}

void total_whole(struct thread *thread, struct op_record fields, size_t nbytes, uint64_t end)
{
    uint64_t place = op_place(thread, fields.site), took = since(fields.start, end);
    uint64_t outcome =
        fields.kind | size_key(nbytes) | status_key(fields.status) | fields.link << OUTCOME_TRANSPORT;
    struct total_record *record = total_find(thread, place, outcome)->record;
    total_add(record, 1, known_bytes(nbytes));
    total_add_time(record, took, 1);
    record->timed++;
    if (took && !(place >> PLACE_FUNCTION)) {
        double before = turn_at(&thread->totals, fields.start, 1);
        record->own_ticks += (uint64_t)(turn_at(&thread->totals, end, -1) - before + 0.5);
    }
}

void totals_poll(void)
{
    if (UNLIKELY(__atomic_load_n(&epochs.wanted, __ATOMIC_RELAXED)) &&
        __atomic_exchange_n(&epochs.wanted, false, __ATOMIC_ACQUIRE)) {
        epoch_end(__atomic_load_n(&epochs.now, __ATOMIC_RELAXED), ticks());
        __atomic_fetch_add(&epochs.now, 1, __ATOMIC_RELEASE);
    }
    struct thread *thread = observer();
    if (thread && UNLIKELY(thread->totals.polls++ % POLLS_PER_CLOCK_READ == 0)) {
        totals_show_life(thread, ticks());
    }
}

static struct descriptor {
    const void *address;
    uint64_t length : 63, to_count : 1;
} descriptors[1 << TABLE_BITS];

void totals_note_descriptor(const void *descriptor, size_t length, bool to_count)
{
    descriptors[table_index(0, (uintptr_t)descriptor)] = (struct descriptor){descriptor, length, to_count};
}

bool totals_recall_descriptor(const void *descriptor, size_t *length)
{
    struct descriptor found = descriptors[table_index(0, (uintptr_t)descriptor)];
    *length = found.address == descriptor ? (size_t)found.length : UNSET;
    return found.address != descriptor || found.to_count;
}
