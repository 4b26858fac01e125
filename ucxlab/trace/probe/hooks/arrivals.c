/* Hooks that see UCP's packets arrive. */
#include "compat/wire.h"
#include "totals/ops.h"

INLINE bool begins_tag_message(uint8_t packet)
{
    return packet == PACKET_EAGER_ONLY || packet == PACKET_EAGER_FIRST || packet == PACKET_SYNC_ONLY ||
           packet == PACKET_SYNC_FIRST || packet == PACKET_RTS;
}

static __attribute__((noinline)) ucs_status_t record_arrival(const struct arrival_handler *handler,
                                                             void *data, size_t length, unsigned flags)
{
    struct thread *thread = recorder();
    if (!thread) {
        return handler->callback(handler->arg, data, length, flags);
    }
    struct arrival_record *arrival = append_open(thread, STREAM_ARRIVAL, sizeof(*arrival));
    arrival->start = ticks();
    arrival->socket = thread->socket;
    arrival->iface = handler->iface->facts.id;
    arrival->packet =
        wire_read_whole(arrival, &arrival->wire, handler->iface->packets, handler->id, data, length);
    arrival->wire.sequence = handler->id == PACKET_WIREUP ? 0 : ++handler->iface->arrived;
    COMMIT(arrival->kind, ARRIVAL_PLAIN);
    struct worker *worker = begins_tag_message(arrival->packet) ? handler->iface->worker : NULL;
    worker_before_matching(worker);

    uint64_t tag = arrival->wire.label;
    bool first = UNLIKELY(session.keeps_last) && worker && !worker_has_unexpected(worker, tag, UINT64_MAX);
    struct frame outer = enter(thread, IN_ARRIVAL, arrival);
    ucs_status_t status = handler->callback(handler->arg, data, length, flags);
    thread->frame = outer;
    thread->mapping_stack = NULL;
    /* No receive is posted for a tag that is in the unexpected queue, unless another has arrived since. */
    if (worker && UNLIKELY(session.keeps_last || worker->facts.flags & OBJECT_EARLIER) &&
        thread->writer.cursors[STREAM_ARRIVAL].next == (char *)(arrival + 1)) {
        if (worker_has_unexpected(worker, tag, UINT64_MAX)) {
            COMMIT(arrival->kind, first ? ARRIVAL_WAITS_FIRST : ARRIVAL_WAITS);
        } else if (first) {
            COMMIT(arrival->kind, ARRIVAL_TAKEN);
        }
    }
    record_close(arrival);
    return status;
}

/* `record_arrival` for a whole tag message, where no wait is looked for. It adds to a message's latency. */
static __attribute__((noinline)) ucs_status_t record_whole_message(const struct arrival_handler *handler,
                                                                   void *data, size_t length, unsigned flags)
{
    struct thread *thread = this_thread;
    struct iface *iface = handler->iface;
    const struct worker *worker = iface->worker;
    if (UNLIKELY(!can_hurry(thread, STREAM_ARRIVAL) || length < sizeof(ucp_tag_t) || session.keeps_last ||
                 !worker || worker->backlog_unknown || worker->facts.flags & OBJECT_EARLIER ||
                 thread->frame.kind == IN_SEGMENT)) {
        return record_arrival(handler, data, length, flags);
    }
    struct arrival_record *arrival = writer_take_open(&thread->writer, STREAM_ARRIVAL, sizeof(*arrival));
    struct frame outer = enter(thread, IN_ARRIVAL, arrival);
    arrival->start = counter();
    arrival->wire = (struct wire){word_at(data, 0), length - sizeof(ucp_tag_t), 0, ++iface->arrived};
    arrival->socket = thread->socket;
    arrival->iface = iface->facts.id;
    arrival->packet = PACKET_EAGER_ONLY;
    COMMIT(arrival->kind, ARRIVAL_PLAIN);
    ucs_status_t status = handler->callback(handler->arg, data, length, flags);
    thread->frame = outer;
    thread->mapping_stack = NULL;
    record_close(arrival);
    return status;
}

/* A receive that ends here learns its transport, and is not taken for part of a send to this very process. */
static __attribute__((noinline)) ucs_status_t count_arrival(const struct arrival_handler *handler, void *data,
                                                            size_t length, unsigned flags)
{
    struct thread *thread = this_thread;
    if (!thread) {
        return handler->callback(handler->arg, data, length, flags);
    }
    struct frame outer = thread->frame;
    thread->totals.eager = 0;
    thread->frame = (struct frame){.kind = IN_COUNTED_ARRIVAL, .request = handler->carrier};
    ucs_status_t status = handler->callback(handler->arg, data, length, flags);
    thread->frame = outer;
    return status;
}

static ucs_status_t on_arrival(void *arg, void *data, size_t length, unsigned flags)
{
    const struct arrival_handler *handler = arg;
    int now = level();
    if (LIKELY(now < LEVEL_PROFILE)) {
        return handler->callback(handler->arg, data, length, flags);
    }
    /* Such a packet can only complete a receive, so it needs no frame, and this call no return. */
    if (now == LEVEL_PROFILE && handler->is_whole_tag_message && this_thread) {
        this_thread->totals.eager = eager_key(length - sizeof(ucp_tag_t), handler->carrier);
        return handler->callback(handler->arg, data, length, flags);
    }
    return now == LEVEL_PROFILE ? count_arrival(handler, data, length, flags)
           : now == LEVEL_EVENTS && handler->is_whole_tag_message
               ? record_whole_message(handler, data, length, flags)
               : record_arrival(handler, data, length, flags);
}

static ucs_status_t on_unknown_arrival(void *arg, void *data, size_t length, unsigned flags)
{
    static bool noted;
    const struct arrival_handler *handler = arg;
    if (!noted && level() == LEVEL_EVENTS) {
        noted = true;
        session_note_unobserved("packets came of a kind that is new in this UCX: they make no messages");
    }
    return handler->callback(handler->arg, data, length, flags);
}

/*
 * UCP starts an idle interface with a proxy handler, which passes each packet to the real handler directly
 * and installs that. Wrapping whichever is installed therefore sees each packet once.
 */
EXPORT ucs_status_t uct_iface_set_am_handler(uct_iface_h handle, uint8_t id, uct_am_callback_t callback,
                                             void *arg, uint32_t flags)
{
    struct uct_library *uct = UCT_NEAR(handle->ops.ep_flush);
    struct iface *iface = iface_find(handle);
    /* Only wireup is handled on UCX's own thread, which could see a handler half replaced. */
    if (!iface || !iface->packets || !callback || id >= UCT_AM_ID_MAX || flags & UCT_CB_FLAG_ASYNC ||
        !(iface->packets->kinds[id] || iface->packets->unknown >> id & 1)) {
        return uct->uct_iface_set_am_handler(handle, id, callback, arg, flags);
    }
    iface->handlers[id] =
        (struct arrival_handler){callback,
                                 arg,
                                 iface,
                                 id,
                                 carries_payload(iface->packets->kinds[id]) ? iface->transport : 0,
                                 iface->packets->kinds[id] == PACKET_EAGER_ONLY};
    return uct->uct_iface_set_am_handler(
        handle, id, iface->packets->kinds[id] ? on_arrival : on_unknown_arrival, &iface->handlers[id], flags);
}
