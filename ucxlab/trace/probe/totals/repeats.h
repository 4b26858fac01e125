/*
 * A shortcut for the tag sends and receives that go untimed, which are so quick that the general steps would
 * take twice as long as they do. It remembers the totals that the last one at a place went to, and uses them
 * if this one turns out the same. Anything else takes the general steps, from wherever it has come to.
 */
#pragma once

#include "hooks/op.h"

#pragma GCC visibility push(hidden)

ucs_status_ptr_t repeat_send(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                             const ucp_request_param_t *param, struct thread *thread);
ucs_status_ptr_t repeat_receive(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                ucp_tag_t mask, const ucp_request_param_t *param);

/* The calling thread, with `totals.repeat` set, if this call may take the shortcut. */
INLINE struct thread *repeater(const ucp_request_param_t *param, bool receives, size_t count,
                               const void *caller)
{
    enum {
        PLAIN = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
            UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FLAG_FAST_CMPL,
    };
    struct thread *thread = this_thread;
    if (UNLIKELY(!thread || thread->totals.generation != session.generation || param->op_attr_mask & ~PLAIN ||
                 threads_share_workers || !thread->free_slots || thread->frame.kind != IN_NOTHING)) {
        return NULL;
    }
    uint64_t place = thread->totals.call_place;
    if (!place) {
        uint32_t site = site_at_once(caller);
        if (UNLIKELY(!site)) {
            return NULL;
        }
        place = with_region(thread, site);
    }
    struct repeat *repeat = repeat_at(thread, place, receives);
    if (UNLIKELY(repeat->not_place != ~place)) {
        return NULL;
    }
    if (!receives) {
        ucp_datatype_t type = datatype_of(param);
        if (UNLIKELY(type & UCP_DATATYPE_CLASS_MASK ||
                     count * (type >> UCP_DATATYPE_SHIFT) != repeat->nbytes)) {
            return NULL;
        }
    }
    uint32_t skip = __atomic_load_n(&repeat->opened->skip, __ATOMIC_RELAXED);
    if (UNLIKELY(skip <= 1)) {
        return NULL;
    }
    __atomic_store_n(&repeat->opened->skip, skip - 1, __ATOMIC_RELAXED);
    thread->totals.repeat = repeat;
    return thread;
}

#pragma GCC visibility pop
