/* One end of a connection: the state that the traffic patterns share with the UCP and UCT layers. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <uct/api/uct.h>

#include "api.h"

enum { LAB_DATA_ID = 1, LAB_SIGNAL_ID = 2, LAB_USUAL_TAG = 0x1ab };

/* A layer reports failure through lab_fail. */
typedef struct {
    void (*send)(lab_link *link);
    void (*receive)(lab_link *link);
    void (*flush)(lab_link *link);
    void (*signal)(lab_link *link);
    size_t piece_size;
    void (*describe)(void *piece, char *start, size_t nbytes, void *memh);
} lab_layer;

typedef struct {
    size_t next;
    char *pieces; /* the layer's iov entries for every slot: UCP reads them until completion */
} lab_cursor;

struct lab_link {
    const lab_layer *layer;
    lab_progress progress;
    void *worker;
    void *ep; /* where the next operation goes */
    uint64_t send_tag, recv_tag, recv_mask;
    lab_traffic traffic;
    lab_cursor send, recv;
    uct_completion_t sends; /* on both layers: count is the open sends, status the first failure */
    int64_t receives;       /* below zero when active messages came early */
    int signals;
    uint8_t sent_mark, seen_mark;
};

typedef struct {
    unsigned polls;
    uint64_t since_ns;
} lab_idle;

extern atomic_bool lab_abandoned;

void lab_attach(lab_link *link, const lab_layer *layer, lab_progress progress, void *worker, void *ep);
bool lab_rest(lab_link *link, lab_idle *idle);
void lab_keep(lab_link *link, const void *data, size_t nbytes);

static inline bool lab_ok(const lab_link *link)
{
    return link->sends.status == UCS_OK;
}

static inline void lab_fail(lab_link *link, ucs_status_t status)
{
    if (status < 0 && lab_ok(link))
        link->sends.status = status;
}

/* Progress once. True if the core was just given away, after a long time with nothing to do. */
static inline bool lab_poll(lab_link *link, lab_idle *idle)
{
    if (link->progress(link->worker)) {
        *idle = (lab_idle){0};
        return false;
    }
    return ++idle->polls % 256 == 0 && lab_rest(link, idle);
}

#define LAB_WAIT(link, condition)                                                                            \
    for (lab_idle idle_ = {0}; !(condition) && lab_ok(link);)                                                \
    lab_poll(link, &idle_)

typedef struct {
    char *start;
    void *pieces;
} lab_slot;

static inline lab_slot lab_take(const lab_link *link, const lab_buffer *buffer, lab_cursor *cursor)
{
    size_t slot = cursor->next;
    cursor->next = slot + 1 == buffer->slots ? 0 : slot + 1;
    return (lab_slot){buffer->base + slot * buffer->step,
                      cursor->pieces + slot * link->traffic.iov * link->layer->piece_size};
}

/* The slot that the next operation names: a get writes locally, the others read. */
static inline lab_slot lab_take_local(lab_link *link)
{
    return link->traffic.op == LAB_GET ? lab_take(link, &link->traffic.recv, &link->recv)
                                       : lab_take(link, &link->traffic.send, &link->send);
}
