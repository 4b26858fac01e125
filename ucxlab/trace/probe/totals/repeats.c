#include "totals/repeats.h"

/* Takes a slot, fills in what every outcome needs, and enters its frame. The thread was in none. */
INLINE struct slot *follow(struct thread *thread, ucp_request_param_t *ours, const ucp_request_param_t *param,
                           uint32_t fields, void *callback)
{
    struct slot *slot = thread->free_slots;
    thread->free_slots = slot->next;
    thread->ops_begun++;
    ours->op_attr_mask =
        param->op_attr_mask | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | fields;
    ours->request = param->request;
    ours->datatype = param->datatype;
    ours->cb.send = callback;
    ours->user_data = slot;
    slot->generation = thread->totals.generation;
    slot->pending.opened = thread->totals.repeat->opened;
    slot->pending.route.request = slot->pending.route.all = 0;
    thread->frame.cause = &slot->pending.route;
    thread->frame.kind = IN_COUNTED_OP;
    return slot;
}

INLINE void leave_frame(struct thread *thread)
{
    thread->frame.cause = NULL;
    thread->frame.kind = IN_NOTHING;
}

INLINE void give_back(struct slot *slot)
{
    slot->next = slot->owner->free_slots;
    slot->owner->free_slots = slot;
}

INLINE void prepare_for_callback(struct slot *slot, const ucp_request_param_t *param)
{
    slot->callback = NULL;
    if (UNLIKELY(param->op_attr_mask & UCP_OP_ATTR_FIELD_CALLBACK)) {
        slot->callback = param->cb.send;
        slot->user_data = param->op_attr_mask & UCP_OP_ATTR_FIELD_USER_DATA ? param->user_data : NULL;
    }
    slot->record = slot->hold = NULL;
    slot->released = 0;
    slot->pending.owner = slot->owner;
    slot->pending.epoch = __atomic_load_n(&epochs.now, __ATOMIC_RELAXED);
    slot->pending.timing = UNTIMED;
}

static __attribute__((noinline, cold)) ucs_status_ptr_t end_otherwise(struct slot *slot,
                                                                      ucs_status_ptr_t result, bool receives,
                                                                      size_t nbytes)
{
    bool current = slot->generation == session.generation;
    if (UCS_PTR_IS_PTR(result)) {
        if (current) {
            pending_left_open(&slot->pending, receives ? UNKNOWN_BYTES : nbytes);
        }
        op_leave_open(&(struct op){.slot = slot, .one_thread = true}, result);
        return result;
    }
    if (current) {
        pending_end_at_once(slot->owner, &slot->pending, UCS_PTR_RAW_STATUS(result), receives, nbytes);
    }
    give_back(slot);
    return result;
}

/* UCX installs a send's callback last, so that cannot run before the call has returned. */
ucs_status_ptr_t repeat_send(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                             const ucp_request_param_t *param, struct thread *thread)
{
    ucp_request_param_t ours;
    const struct repeat *repeat = thread->totals.repeat;
    struct slot *slot = follow(thread, &ours, param, 0, op_on_sent);
    /* A callback of another operation may run meanwhile, and send. */
    struct total_record *record = repeat->record;
    uint32_t expected = repeat->route;
    slot->pending.route.nbytes = repeat->nbytes;
    ucs_status_ptr_t result = thread->totals.ucp->ucp_tag_send_nbx(ep, buffer, count, tag, &ours);
    leave_frame(slot->owner);
    if (UNLIKELY(result || slot->pending.route.all != expected || slot->generation != session.generation)) {
        prepare_for_callback(slot, param);
        return end_otherwise(slot, result, false, slot->pending.route.nbytes);
    }
    total_add(record, 1, slot->pending.route.nbytes);
    give_back(slot);
    return NULL;
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *data)
{
    struct slot *slot = data;
    struct thread *thread = slot->owner;
    const struct repeat *repeat = slot->pending.repeat;
    if (UNLIKELY(thread != this_thread || slot->generation != session.generation || status != UCS_OK ||
                 slot->callback || !slot->released || repeat->opened != slot->pending.opened ||
                 info->length != repeat->nbytes || thread->totals.eager != repeat->eager ||
                 slot->pending.epoch != __atomic_load_n(&epochs.now, __ATOMIC_RELAXED))) {
        op_on_tag_received(request, status, info, slot);
        return;
    }
    thread->totals.eager = 0;
    repeat->open->count--;
    total_add(repeat->record, 1, repeat->nbytes);
    slot->request = NULL;
    give_back(slot);
}

ucs_status_ptr_t repeat_receive(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                ucp_tag_t mask, const ucp_request_param_t *param)
{
    ucp_request_param_t ours;
    ucp_tag_recv_info_t told;
    struct thread *thread = this_thread;
    struct slot *slot = follow(thread, &ours, param, UCP_OP_ATTR_FIELD_RECV_INFO, on_received);
    struct total_record *open = thread->totals.repeat->open;
    ours.recv_info.tag_info = &told;
    told.length = UNKNOWN_BYTES;
    slot->pending.repeat = thread->totals.repeat;
    prepare_for_callback(slot, param);
    ucs_status_ptr_t result = thread->totals.ucp->ucp_tag_recv_nbx(worker, buffer, count, tag, mask, &ours);
    leave_frame(thread);
    if (UNLIKELY(!UCS_PTR_IS_PTR(result) || slot->released || slot->generation != session.generation)) {
        bool matched = !result || result == UCS_STATUS_PTR(UCS_ERR_MESSAGE_TRUNCATED);
        return end_otherwise(slot, result, true, matched ? told.length : UNKNOWN_BYTES);
    }
    slot->request = result;
    slot->released = 1;
    open->count++;
    epoch_wanted();
    return result;
}
