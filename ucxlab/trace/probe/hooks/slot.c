/* The pool of slots. They are reused and never freed, so any thread may hold one. */
#include "hooks/slot.h"

#include <errno.h>
#include <sys/mman.h>

enum { SLOT_LIMIT = 1 << 22, SLOT_BATCH = 64 };

size_t slots_made;

static struct slot *slots;
static size_t capacity;

struct slot *slot_take_slowly(struct thread *thread)
{
    struct slot *first = __atomic_exchange_n(&thread->returned_slots, NULL, __ATOMIC_ACQUIRE);
    if (first) {
        return first;
    }
    lock();
    if (!slots) {
        int saved_errno = errno;
        size_t affordable = address_space_share() / 8 / sizeof(*slots);
        capacity = affordable < SLOT_LIMIT ? affordable : SLOT_LIMIT;
        slots = map_anonymous(NULL, capacity * sizeof(*slots), PROT_READ | PROT_WRITE);
        errno = saved_errno;
    }
    if (slots && slots_made + SLOT_BATCH <= capacity) {
        first = slots + slots_made;
        for (int i = 0; i < SLOT_BATCH; i++) {
            first[i] = (struct slot){.owner = thread, .next = i + 1 < SLOT_BATCH ? first + i + 1 : NULL};
        }
        COMMIT(slots_made, slots_made + SLOT_BATCH);
    }
    unlock();
    return first;
}

struct slot *slot_holding(void *word)
{
    size_t made = __atomic_load_n(&slots_made, __ATOMIC_ACQUIRE);
    size_t offset = (uintptr_t)word - (uintptr_t)slots;
    return offset < made * sizeof(*slots) && offset % sizeof(*slots) == 0 ? word : NULL;
}
