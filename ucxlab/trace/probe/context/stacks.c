/*
 * Walks the calling thread's stack. Unwinding takes microseconds, so each step that it finds is remembered: a
 * frame with the same return address in the same slot has its caller's in the same slot as before,
 * unless its size varies. It then has a frame pointer, which is checked where its callee saved it.
 */
#include "context/sites.h"

#include <sys/mman.h>
#include <unwind.h>

enum { STEP_BITS = 11, STEP_TRIES = 4, MAX_FRAMES = 256, SAVED_REGISTERS = 6 };

#define OUTERMOST ((const uintptr_t *)1)

struct step {
    const uintptr_t *slot;
    uintptr_t return_address;
    const uintptr_t *next;                /* NULL if it has not been needed */
    const uintptr_t *saved_frame_pointer; /* NULL if none was found */
};

/* Its own entry, or else the one to be given to it. */
INLINE struct step *step_at(struct step *steps, const uintptr_t *slot, uintptr_t return_address)
{
    size_t first = ((uintptr_t)slot << 20 ^ return_address) * 0x9e3779b97f4a7c15 >> (64 - STEP_BITS);
    for (struct step *step = steps + first; step < steps + first + STEP_TRIES; step++) {
        if (!step->slot || (step->slot == slot && step->return_address == return_address)) {
            return step;
        }
    }
    return steps + first + (uintptr_t)slot / 16 % STEP_TRIES;
}

struct unwinding {
    struct frames *frames;
    struct step *steps, *last;
    uintptr_t stack, frame_pointer; /* of the frame before */
    unsigned depth;
};

/* Where the frame before keeps its return address into this one, or NULL. */
static const uintptr_t *slot_of(struct unwinding *state, struct _Unwind_Context *context)
{
    uintptr_t below = state->stack;
    state->stack = _Unwind_GetCFA(context);
#ifdef __aarch64__
    uintptr_t slot = state->frame_pointer + sizeof(void *);
    state->frame_pointer = _Unwind_GetGR(context, 29);
#else
    uintptr_t slot = state->stack - sizeof(void *);
#endif
    bool found =
        below && slot >= below && slot < state->stack && *(uintptr_t *)slot == _Unwind_GetIP(context);
    return found ? (const uintptr_t *)slot : NULL;
}

/* Saved registers lie just below a return address, and a frame pointer points just below the next one. */
__attribute__((no_sanitize_address)) static void lead_to(struct step *step, const uintptr_t *next)
{
    step->next = next;
    step->saved_frame_pointer = NULL;
    for (int i = 1; next && i <= SAVED_REGISTERS && !step->saved_frame_pointer; i++) {
        step->saved_frame_pointer = step->slot[-i] == (uintptr_t)(next - 1) ? step->slot - i : NULL;
    }
}

__attribute__((no_sanitize_address)) static bool still_leads_on(const struct step *step)
{
    return !step->saved_frame_pointer || *step->saved_frame_pointer == (uintptr_t)(step->next - 1);
}

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *data)
{
    struct unwinding *state = data;
    uintptr_t return_address = _Unwind_GetIP(context);
    if (!return_address) {
        return _URC_NO_REASON;
    }
    const uintptr_t *slot = slot_of(state, context);
    if (state->last) {
        lead_to(state->last, slot);
    }
    struct step *step = state->last =
        slot && state->steps ? step_at(state->steps, slot, return_address) : NULL;
    if (step && (step->slot != slot || step->return_address != return_address)) {
        *step = (struct step){.slot = slot, .return_address = return_address};
    }
    bool more = frames_take(state->frames, return_address) && ++state->depth < MAX_FRAMES;
    state->last = more ? step : NULL;
    return more ? _URC_NO_REASON : _URC_NORMAL_STOP;
}

/* False where it comes to a step that is not known. */
INLINE bool retrace(struct step *steps, const uintptr_t *slot, struct frames *frames)
{
    for (unsigned depth = 0; slot != OUTERMOST; depth++) {
        const struct step *step = slot ? step_at(steps, slot, *slot) : NULL;
        if (!step || step->slot != slot || step->return_address != *slot || depth == MAX_FRAMES) {
            return false;
        }
        if (!frames_take(frames, step->return_address)) {
            break;
        }
        slot = still_leads_on(step) ? step->next : NULL;
    }
    return true;
}

__attribute__((noinline)) void stack_walk(struct thread *thread, struct frames *frames)
{
    struct step *steps = thread->place.steps;
    if (UNLIKELY(!steps)) {
        size_t bytes = ((1 << STEP_BITS) + STEP_TRIES) * sizeof(*steps);
        steps = thread->place.steps = map_anonymous(NULL, bytes, PROT_READ | PROT_WRITE);
    }
    if (LIKELY(steps && retrace(steps, (const uintptr_t *)__builtin_frame_address(0) + 1, frames))) {
        return;
    }
    struct unwinding state = {.frames = frames, .steps = steps};
    frames->count = 0;
    _Unwind_Backtrace(visit, &state);
    if (state.last) {
        state.last->next = OUTERMOST;
        state.last->saved_frame_pointer = NULL;
    }
}
