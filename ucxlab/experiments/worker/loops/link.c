/* A link and its buffers. */
#include "link.h"

#include <stdlib.h>
#include <string.h>

static void ignore_completion(uct_completion_t *completion)
{
}

lab_link *lab_new_link(void)
{
    return calloc(1, sizeof(lab_link));
}

void lab_free_link(lab_link *link)
{
    free(link->send.pieces);
    free(link->recv.pieces);
    free(link);
}

void lab_attach(lab_link *link, const lab_layer *layer, lab_progress progress, void *worker, void *ep)
{
    *link = (lab_link){
        .layer = layer, .progress = progress, .worker = worker, .ep = ep, .sends.func = ignore_completion};
    link->send_tag = link->recv_tag = LAB_USUAL_TAG;
    link->recv_mask = UINT64_MAX;
}

static void lay_out(lab_link *link, const lab_buffer *buffer, lab_cursor *cursor)
{
    size_t nbytes = link->traffic.nbytes, count = link->traffic.iov, each = nbytes / count;

    free(cursor->pieces);
    *cursor = (lab_cursor){.pieces = calloc(buffer->slots * count, link->layer->piece_size)};
    if (!cursor->pieces)
        return lab_fail(link, UCS_ERR_NO_MEMORY);

    char *piece = cursor->pieces;
    for (size_t slot = 0; slot < buffer->slots; slot++) {
        for (size_t i = 0; i < count; i++, piece += link->layer->piece_size)
            link->layer->describe(piece, buffer->base + slot * buffer->step + i * each,
                                  i + 1 < count ? each : nbytes - i * each, buffer->memh);
    }
}

int lab_prepare(lab_link *link, const lab_traffic *traffic)
{
    link->traffic = *traffic;
    link->sent_mark = link->seen_mark = 0;
    lay_out(link, &traffic->send, &link->send);
    lay_out(link, &traffic->recv, &link->recv);
    return link->sends.status;
}

/* An eager active message has arrived in UCX's own memory. */
void lab_keep(lab_link *link, const void *data, size_t nbytes)
{
    if (nbytes != link->traffic.nbytes)
        lab_fail(link, UCS_ERR_MESSAGE_TRUNCATED);
    else if (link->traffic.keep)
        memcpy(link->traffic.recv.base, data, nbytes);
    link->receives--;
}
