/* The wrappers. Each serves every function, by the roles that the table gives its arguments. */
#include "context/requests.h"

#include <string.h>

typedef word (*function_of_words)(WORDS, double value);
typedef double (*function_for_real)(WORDS, double value);

/* A tail call would store the `stacked` arguments too. */
#define NO_TAIL_CALL(call)                                                                                   \
    ({                                                                                                       \
        __auto_type returned = (call);                                                                       \
        __asm__ volatile("");                                                                                \
        returned;                                                                                            \
    })

INLINE struct import *import_in(double from_stub, const void *caller)
{
    struct import *import;
    memcpy(&import, &from_stub, sizeof(import));
    if (UNLIKELY(!__atomic_load_n(&import->ready, __ATOMIC_ACQUIRE))) {
        import_settle(import, caller);
    }
    return import;
}

/* Whether a tool or a binding makes this call on behalf of the open one. Stacks grow downwards. */
static bool is_inner(const struct call_state *calls, const struct import *import, const void *caller,
                     const char *stack)
{
    return stack < calls->stack && (import->layered || same_object(caller, calls->real));
}

/* The thread, if this call is to have a row. `*caller` becomes the Fortran caller, if there is one. */
INLINE struct thread *recorder_of(const struct import *import, const void **caller, word *fortran_requests)
{
    struct thread *thread = import->library ? observer() : NULL;
    if (!thread) {
        return NULL;
    }
    struct call_state *calls = &thread->calls;
    const char *stack = __builtin_frame_address(0);
    if (UNLIKELY(calls->fortran == import->function) && stack < calls->stack) {
        *caller = calls->fortran_caller;
        *fortran_requests = calls->fortran_requests;
    } else if (UNLIKELY(calls->open || calls->fortran) && is_inner(calls, import, *caller, stack)) {
        return NULL;
    }
    calls->fortran = NULL;
    calls->stack = stack;
    calls->real = import->real;
    return thread;
}

INLINE struct call call_of(struct thread *thread, struct function *function)
{
    return (struct call){.thread = thread,
                         .function = function,
                         .row = {.end = UNSET, .nbytes = UNSET, .peer = PEER_NONE, .tag = TAG_NONE}};
}

INLINE int32_t tag_from(word tag)
{
    return (int)tag < 0 ? TAG_NONE : (int)tag;
}

static void recall_message(struct call *call, word handle)
{
    const struct call_state *calls = &call->thread->calls;
    for (unsigned back = 1; back <= MAX_MATCHED; back++) {
        const struct matched *matched = &calls->matched[(calls->matched_count - back) % MAX_MATCHED];
        if (matched->handle == handle) {
            call->row.communicator = matched->communicator;
            call->row.peer = matched->peer;
            call->row.tag = matched->tag;
            return;
        }
    }
}

/* What the arguments say by themselves. MPI is asked nothing yet: a bad one must fail in the program's own
 * call. */
INLINE void describe(struct call *call, const struct arguments *arguments, struct communicator *communicator)
{
    const struct library *library = arguments->library;
    call->row.communicator = communicator_id(communicator);
    if (has(arguments, PEER)) {
        call->row.peer = peer_from(library, argument(arguments, PEER));
    }
    if (has(arguments, TAG)) {
        call->row.tag = tag_from(argument(arguments, TAG));
    } else if (UNLIKELY(argument(arguments, MESSAGE))) {
        recall_message(call, handle_at(library, argument(arguments, MESSAGE), 0));
    }
}

/* What a call that succeeded has shown. */
INLINE void learn(struct call *call, const struct arguments *arguments,
                  const struct communicator *communicator, const struct requests *requests)
{
    const struct library *library = arguments->library;
    const struct function *function = call->function;
    struct call_record *row = &call->row;
    if (function->flags & POLLS && !(has(arguments, REQUESTS) ? requests_any_done(requests, arguments)
                                                              : *(int *)argument(arguments, FLAG))) {
        row->flags |= CALL_FRUITLESS;
    } else if (function->flags & COLLECTIVE) {
        row->nbytes =
            has(arguments, TYPE) || has(arguments, TYPES) ? bytes_named(arguments, communicator) : UNSET;
    } else if (has(arguments, TYPE)) {
        int64_t count = row->peer == PEER_NONE ? 0 : has(arguments, COUNT) ? count_in(arguments, COUNT) : 1;
        row->nbytes = bytes_of(library, count, argument(arguments, TYPE));
    } else if (has(arguments, STATUS) && !has(arguments, REQUESTS)) {
        struct envelope found = envelope_in(library, argument(arguments, STATUS), 0);
        row->peer = found.peer;
        row->tag = found.tag;
        if (function->flags & RECEIVES) {
            row->nbytes = found.nbytes;
        } else if (has(arguments, MESSAGE)) {
            struct call_state *calls = &call->thread->calls;
            calls->matched[calls->matched_count++ % MAX_MATCHED] = (struct matched){
                handle_at(library, argument(arguments, MESSAGE), 0), row->communicator, row->peer, row->tag};
        }
    }
}

INLINE word pass_on(const struct import *import, const struct arguments *arguments, double value)
{
    const word *a = arguments->words;
    return ((function_of_words)import->real)(a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10],
                                             a[11], a[12], a[13], a[14], value);
}

/* With a tool in between, a call passes two wrappers, and the inner one has counted it. */
static __thread uint64_t makings_followed;
static __thread const struct function *last_making;

static void follow_communicators(const struct arguments *arguments, struct communicator *parent)
{
    const struct library *library = arguments->library;
    word place = argument(arguments, NEW_COMMUNICATOR) | argument(arguments, NEW_GROUPING) |
                 argument(arguments, NEW_COPY);
    makings_followed++;
    last_making = arguments->function;
    if (arguments->function->flags & STARTS_LIBRARY) {
        communicators_begin(library);
    } else if (place) {
        struct communicator *made =
            communicator_made(library, arguments->function, parent, handle_at(library, place, 0),
                              (int)argument(arguments, TAG));
        if (level() == LEVEL_EVENTS) {
            communicator_id(made);
        }
    }
}

/* `thread` is NULL for a call that gets no row, but may make or free a communicator. */
INLINE word call_mpi(const struct import *import, struct arguments *arguments, struct thread *thread,
                     const void *caller, word fortran_requests)
{
    const struct library *library = import->library;
    struct function *function = import->function;
    struct call call = call_of(thread, function);
    struct requests requests;
    union status status;
    word handle = UNLIKELY(argument(arguments, FREED))
                      ? handle_at(library, argument(arguments, FREED), 0)
                      : argument(arguments, COMMUNICATOR) & library->handle_mask;
    struct communicator *communicator = handle ? communicator_find(library, handle) : NULL;
    if (LIKELY(thread)) {
        describe(&call, arguments, communicator);
        if (has(arguments, REQUESTS)) {
            requests_before(&requests, arguments, thread, fortran_requests);
        } else if (has(arguments, STATUS) && argument(arguments, STATUS) == library->no_status) {
            arguments->words[place_of(function, STATUS)] = (word)&status;
        }
        call_begin(&call, caller);
        if (UNLIKELY(has(arguments, SOURCE)) && !thread->totals.on) {
            request_write(&call, REQUEST_RECEIVE, 0, 0,
                          (struct envelope){UNSET, peer_from(library, argument(arguments, SOURCE)),
                                            tag_from(argument(arguments, SOURCE_TAG))});
        }
    }
    uint32_t id = communicator ? communicator->id : 0;
    uint64_t followed = UNLIKELY(function->flags & CHANGES_COMMUNICATORS) ? makings_followed : 0;

    word result = pass_on(import, arguments, 0);

    uint64_t now = ticks();
    bool failed = (int)result;
    if (UNLIKELY(!communicator && handle && !failed && !has(arguments, FREED) &&
                 !(function->flags & ON_WINDOW))) {
        communicator = communicator_adopt(library, handle);
        call.row.communicator = thread ? communicator_id(communicator) : 0;
    }
    if (UNLIKELY(function->flags & CHANGES_COMMUNICATORS) && !failed) {
        if (has(arguments, FREED)) {
            communicator_forget(communicator, id);
        } else if (makings_followed == followed || function != last_making) {
            follow_communicators(arguments, communicator);
        }
    }
    if (UNLIKELY(!thread)) {
        return result;
    }
    if (LIKELY(!failed)) {
        learn(&call, arguments, communicator, &requests);
    } else {
        call.row.flags |= CALL_FAILED;
    }
    bool writes = call_end(&call, now) && !thread->totals.on && !(call.row.flags & CALL_FRUITLESS);
    if (has(arguments, REQUESTS)) {
        if (writes) {
            requests_after(&requests, arguments, &call);
        }
        requests_give_back(&requests, thread);
    } else if (writes && has(arguments, NEW_REQUEST) && !failed) {
        request_made(&call, arguments, fortran_requests);
    } else if (UNLIKELY(has(arguments, SOURCE)) && writes && !failed) {
        request_write(&call, REQUEST_RECEIVED, 0, 0, envelope_in(library, argument(arguments, STATUS), 0));
    }
    return result;
}

/* For OpenSHMEM, and for an MPI whose handles mean nothing to the probe. */
static void begin_plainly(struct call *call, const struct arguments *arguments, const void *caller)
{
    const struct function *function = call->function;
    if (!(function->flags & SHMEM)) {
        call->row.flags = CALL_OPAQUE;
    } else if (has(arguments, PEER) || function->flags & ALL_PES) {
        if (!(function->flags & ON_CONTEXT && team_contexts)) {
            call->row.communicator = communicator_id(communicator_adopt(arguments->library, ALL_PES_HANDLE));
        }
        if (has(arguments, PEER)) {
            call->row.peer = (int)argument(arguments, PEER) < 0 ? PEER_NONE : (int)argument(arguments, PEER);
            call->row.nbytes =
                function->element_bytes * (has(arguments, COUNT) ? argument(arguments, COUNT) : 1);
        }
    }
    call_begin(call, caller);
}

static __attribute__((noinline)) word call_plainly(const struct import *import,
                                                   const struct arguments *arguments, double value,
                                                   struct thread *thread, const void *caller)
{
    struct call call = call_of(thread, import->function);
    begin_plainly(&call, arguments, caller);
    word result = pass_on(import, arguments, value);
    /* OpenSHMEM's tests return their answer. */
    const int *found = (int *)(argument(arguments, FLAG) | argument(arguments, INDEX_COUNT));
    if (call.function->flags & POLLS && !(int)result && (!found || *found <= 0)) {
        call.row.flags |= CALL_FRUITLESS;
    }
    call_end(&call, ticks());
    return result;
}

word wrap_call(WORDS, double value, double from_stub)
{
    const void *caller = CALLER();
    const struct import *import = import_in(from_stub, caller);
    const struct library *library = import->library;
    word fortran_requests = 0;
    struct thread *thread = recorder_of(import, &caller, &fortran_requests);
    bool understood = is_understood(library);
    bool follows = understood && import->function->flags & CHANGES_COMMUNICATORS;
    if (!thread && !follows) {
        return NO_TAIL_CALL(((function_of_words)import->real)(PASSED, value));
    }
    struct arguments arguments = {import->function, library, import->spelling & LARGE_COUNT, {0, PASSED}};
    if (UNLIKELY(!understood)) {
        return call_plainly(import, &arguments, value, thread, caller);
    }
    return call_mpi(import, &arguments, thread, caller, fortran_requests);
}

#define SEVEN_WORDS word buffer, word count, word type, word peer, word tag, word handle, word status
#define SEVEN_PASSED buffer, count, type, peer, tag, handle, status

static __attribute__((noinline)) word call_on_new_communicator(const struct import *import,
                                                               struct thread *thread, const void *caller,
                                                               SEVEN_WORDS)
{
    struct arguments arguments = {import->function, import->library, false, {0, SEVEN_PASSED}};
    return call_mpi(import, &arguments, thread, caller, 0);
}

/* `call_mpi` for a blocking send or receive, without the look-ups of roles: it adds to a message's latency.
 */
INLINE word call_blocking(bool receives, const void *caller, double from_stub, SEVEN_WORDS)
{
    const struct import *import = import_in(from_stub, caller);
    const struct library *library = import->library;
    word (*real)(SEVEN_WORDS) = import->real, unused;
    struct thread *thread = recorder_of(import, &caller, &unused);
    if (!thread) {
        return NO_TAIL_CALL(real(SEVEN_PASSED));
    }
    struct communicator *communicator = communicator_find(library, handle & library->handle_mask);
    if (UNLIKELY(!communicator)) {
        return call_on_new_communicator(import, thread, caller, SEVEN_PASSED);
    }
    union status ignored;
    status = !receives ? 0 : status == library->no_status ? (word)&ignored : status;
    struct call call = call_of(thread, import->function);
    call.row.communicator = communicator_id(communicator);
    call.row.peer = peer_from(library, peer);
    call.row.tag = tag_from(tag);
    call_begin(&call, caller);

    word result = real(SEVEN_PASSED);

    uint64_t now = ticks();
    if (UNLIKELY((int)result)) {
        call.row.flags = CALL_FAILED;
    } else if (receives) {
        struct envelope found = envelope_in(library, status, 0);
        call.row.nbytes = found.nbytes;
        call.row.peer = found.peer;
        call.row.tag = found.tag;
    } else {
        call.row.nbytes = bytes_of(library, call.row.peer == PEER_NONE ? 0 : (int)count, type);
    }
    call_end(&call, now);
    return result;
}

static word wrap_send(SEVEN_WORDS, __attribute__((unused)) double value, double from_stub)
{
    return call_blocking(false, CALLER(), from_stub, SEVEN_PASSED);
}

static word wrap_receive(SEVEN_WORDS, __attribute__((unused)) double value, double from_stub)
{
    return call_blocking(true, CALLER(), from_stub, SEVEN_PASSED);
}

void *quickest_wrapper(const struct import *import)
{
    if (import->spelling & (FORTRAN | LARGE_COUNT) || !is_understood(import->library)) {
        return import->wrapper;
    }
    return !strcmp(import->function->kind, "send")       ? (void *)wrap_send
           : !strcmp(import->function->name, "MPI_Recv") ? (void *)wrap_receive
                                                         : import->wrapper;
}

double wrap_call_for_real(WORDS, double value, double from_stub)
{
    const void *caller = CALLER();
    const struct import *import = import_in(from_stub, caller);
    word unused;
    struct call call = call_of(recorder_of(import, &caller, &unused), import->function);
    if (call.thread) {
        begin_plainly(&call, &(struct arguments){import->function, import->library, false, {0, PASSED}},
                      caller);
    }
    double result = NO_TAIL_CALL(((function_for_real)import->real)(PASSED, value));
    if (call.thread) {
        call_end(&call, ticks());
    }
    return result;
}

/*
 * Every Fortran binding turns its handles, statuses and MPI_IN_PLACE into C's, and calls the C function. That
 * call gets the row, and this wrapper only says who asked for it.
 */
word wrap_fortran(WORDS, double value, double from_stub)
{
    const void *caller = CALLER();
    const struct import *import = import_in(from_stub, caller);
    struct function *function = import->function;
    word requests = 0;
    struct thread *thread = recorder_of(import, &caller, &requests);
    if (!thread) {
        return NO_TAIL_CALL(((function_of_words)import->real)(PASSED, value));
    }
    const word words[] = {0, PASSED};
    struct call_state *calls = &thread->calls;
    calls->fortran = function;
    calls->fortran_caller = caller;
    calls->fortran_requests = words[place_of(function, REQUESTS) ?: place_of(function, NEW_REQUEST)];
    word result = ((function_of_words)import->real)(PASSED, value);
    /* It had nothing to ask of C, as in a wait for no requests. */
    if (UNLIKELY(calls->fortran == function) && observer()) {
        struct call call = call_of(thread, function);
        call.row.flags = function->flags & POLLS ? CALL_FRUITLESS : 0;
        call_begin(&call, caller);
        call_end(&call, ticks());
    }
    calls->fortran = NULL;
    return result;
}
