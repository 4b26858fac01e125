#include "context/requests.h"

#include <stdlib.h>
#include <string.h>

enum { SENDS_REMEMBERED = 1 << 12 };

/* MPI leaves a send's status undefined, so it is not copied. One that is forgotten here is dropped by the
 * reader. */
static word sends[SENDS_REMEMBERED];
/* Added to a handle before its wait: afterwards, it may be that of another thread's request. */
static const word IS_SEND = (word)1 << 63;

void request_write(const struct call *call, enum request_kind kind, word handle, word place,
                   struct envelope envelope)
{
    struct request_record *record = append(call->thread, STREAM_REQUEST, sizeof(*record));
    record->start = call->row.start;
    record->nbytes = envelope.nbytes;
    record->handle = handle ^ handle >> 32;
    record->place = place;
    record->peer = envelope.peer;
    record->tag = envelope.tag;
    COMMIT(record->kind, kind);
}

void request_made(struct call *call, const struct arguments *arguments, word fortran_place)
{
    word place = argument(arguments, NEW_REQUEST), handle = handle_at(arguments->library, place, 0);
    bool receives = call->function->flags & RECEIVES;
    __atomic_store_n(&sends[bucket_of(handle, SENDS_REMEMBERED)], receives ? 0 : handle, __ATOMIC_RELAXED);
    request_write(call, receives ? REQUEST_RECEIVE : REQUEST_OTHER, handle, fortran_place ?: place,
                  NO_ENVELOPE);
}

/* The room is the call's own until it returns, since a callback may wait for other requests meanwhile. */
static void take_room(struct requests *requests, struct thread *thread, size_t count)
{
    size_t size = count * (sizeof(word) + sizeof(union status));
    if (size > thread->request_room_bytes) {
        free(thread->request_room);
        thread->request_room = malloc(2 * size);
        thread->request_room_bytes = thread->request_room ? 2 * size : 0;
    }
    requests->handles = thread->request_room;
    requests->room_bytes = thread->request_room_bytes;
    thread->request_room = NULL;
    thread->request_room_bytes = 0;
}

void requests_before(struct requests *requests, struct arguments *arguments, struct thread *thread,
                     word fortran_place)
{
    const struct library *library = arguments->library;
    int count = has(arguments, REQUEST_COUNT) ? (int)argument(arguments, REQUEST_COUNT) : 1;
    requests->array = argument(arguments, REQUESTS);
    requests->place = fortran_place ?: requests->array;
    requests->place_bytes = fortran_place ? sizeof(int) : library->handle_bytes;
    requests->handles = requests->few_handles;
    requests->room_bytes = 0;
    if (count > FEW_REQUESTS) {
        take_room(requests, thread, count);
    }
    requests->count = count = count > 0 && requests->array && requests->handles ? count : 0;
    for (int i = 0; i < count; i++) {
        word handle = handle_at(library, requests->array, i);
        bool is_send =
            __atomic_load_n(&sends[bucket_of(handle, SENDS_REMEMBERED)], __ATOMIC_RELAXED) == handle;
        requests->handles[i] = is_send ? handle | IS_SEND : handle;
    }
    if (count && has(arguments, STATUS) && argument(arguments, STATUS) == library->no_status) {
        arguments->words[place_of(arguments->function, STATUS)] =
            count <= FEW_REQUESTS ? (word)requests->few_statuses : (word)(requests->handles + count);
    }
}

INLINE int answer(const struct arguments *arguments, int role)
{
    return *(int *)argument(arguments, role);
}

bool requests_any_done(const struct requests *requests, const struct arguments *arguments)
{
    if (has(arguments, INDEX_COUNT)) {
        return answer(arguments, INDEX_COUNT) > 0;
    }
    bool any = false;
    for (int i = 0; i < requests->count && !any; i++) {
        any = requests->handles[i] != arguments->library->no_request;
    }
    return any && answer(arguments, FLAG) && (!has(arguments, INDEX) || answer(arguments, INDEX) >= 0);
}

static void note(const struct requests *requests, const struct library *library, const struct call *call,
                 enum request_kind kind, int index, word statuses, int status_index)
{
    word handle =
        (unsigned)index < (unsigned)requests->count ? requests->handles[index] : library->no_request;
    if (handle == library->no_request) {
        return;
    }
    bool described = statuses && !(handle & IS_SEND);
    bool arrived = described && !was_cancelled(library, statuses, status_index);
    request_write(call, kind == REQUEST_DONE && described ? REQUEST_RECEIVED : kind, handle & ~IS_SEND,
                  requests->place + index * requests->place_bytes,
                  arrived ? envelope_in(library, statuses, status_index) : NO_ENVELOPE);
}

void requests_after(const struct requests *requests, const struct arguments *arguments, struct call *call)
{
    const struct library *library = arguments->library;
    word statuses = argument(arguments, STATUS);
    bool starts = call->function->flags & STARTS_REQUESTS;
    enum request_kind kind = has(arguments, STATUS) ? REQUEST_DONE : starts ? REQUEST_STARTED : REQUEST_FREED;
    if (call->row.flags & CALL_FAILED) {
        /* Its other answers may not have been given. */
        for (int i = 0; i < requests->count; i++) {
            if (handle_at(library, requests->array, i) == library->no_request) {
                note(requests, library, call, kind, i, 0, 0);
            }
        }
    } else if (has(arguments, INDEX)) {
        note(requests, library, call, kind, answer(arguments, INDEX), statuses, 0);
    } else if (has(arguments, INDICES)) {
        for (int i = 0; i < answer(arguments, INDEX_COUNT); i++) {
            note(requests, library, call, kind, ((int *)argument(arguments, INDICES))[i], statuses, i);
        }
    } else {
        for (int i = 0; i < requests->count; i++) {
            note(requests, library, call, kind, i, statuses, i);
        }
    }
}
