/* Sends each kind of packet whose header the probe reads, and reads it with the probe's own code. */
#include "compat/trial/trial.h"

#include <stdlib.h>

/* In one packet, in several, and by rendezvous. */
enum { SMALL = 24, MEDIUM = 20011, LARGE = 70001 };
enum { MOST_ARRIVALS = 256, AM_ID = 37, AM_HEADER_BYTES = 5 };

static const ucp_tag_t TAG = 0x1122334455667788;

static struct packet_map map;
static struct arrival arrivals[MOST_ARRIVALS];
static int arrival_count;

static struct handler {
    uct_am_callback_t callback;
    void *arg;
} handlers[UCT_AM_ID_MAX];

static ucs_status_t on_arrival(void *arg, void *data, size_t length, unsigned flags)
{
    const struct handler *handler = arg;
    REQUIRE(arrival_count < MOST_ARRIVALS);
    struct arrival *arrival = &arrivals[arrival_count++];
    *arrival = (struct arrival){0};
    arrival->kind = wire_read_whole(arrival, &arrival->wire, &map, handler - handlers, data, length);
    return handler->callback(handler->arg, data, length, flags);
}

EXPORT ucs_status_t uct_iface_set_am_handler(uct_iface_h iface, uint8_t id, uct_am_callback_t callback,
                                             void *arg, uint32_t flags)
{
    REQUIRE(id < UCT_AM_ID_MAX);
    if (!callback || !map.kinds[id]) {
        return UCX(uct_iface_set_am_handler)(iface, id, callback, arg, flags);
    }
    handlers[id] = (struct handler){callback, arg};
    return UCX(uct_iface_set_am_handler)(iface, id, on_arrival, &handlers[id], flags);
}

/* The last packet of this kind since `arrival_count` was reset, or NULL. */
static const struct wire *find(enum packet kind)
{
    int i = arrival_count;
    while (i && arrivals[i - 1].kind != kind) {
        i--;
    }
    return i ? &arrivals[i - 1].wire : NULL;
}

#define arrived(kind) (REQUIRE(find(kind)), *find(kind))

/* Leaves UCP nothing but packets, as on tcp. */
static void without_rma(uct_iface_attr_t *attributes)
{
    attributes->cap.flags &=
        ~(UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY |
          UCT_IFACE_FLAG_GET_SHORT | UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
          UCT_IFACE_FLAG_ATOMIC_CPU);
    memset(&attributes->cap.atomic32, 0, sizeof(attributes->cap.atomic32));
    memset(&attributes->cap.atomic64, 0, sizeof(attributes->cap.atomic64));
}

static void begin(enum ability ability, uint64_t features)
{
    REQUIRE(packet_map_fill(libucp, ability, &map) == ability);
    alter_interface = without_rma;
    putenv("UCX_RNDV_SCHEME=am");
    loop_open(features);
}

/* An id tells one message from the last. A field that is the same in both, such as an endpoint's, is none. */
static void require_new(uint32_t id, uint32_t *last)
{
    REQUIRE(id != *last);
    *last = id;
}

static void send_tag(size_t nbytes, bool sync, enum packet first)
{
    arrival_count = 0;
    loop_send_tag(TAG, nbytes, sync);
    REQUIRE(arrived(first).label == TAG && arrived(first).size == nbytes);
}

static void require_rendezvous(enum packet request)
{
    REQUIRE(arrived(PACKET_RTR).id == arrived(request).id);
    REQUIRE(arrived(PACKET_DATA).label == arrived(PACKET_RTR).label);
}

void try_tag_packets(void)
{
    begin(CAN_TAG_PACKETS, UCP_FEATURE_TAG);
    uint32_t last = 0;
    send_tag(SMALL, false, PACKET_EAGER_ONLY);
    for (int i = 0; i < 2; i++) {
        send_tag(MEDIUM, false, PACKET_EAGER_FIRST);
        REQUIRE(arrived(PACKET_EAGER_MIDDLE).id == arrived(PACKET_EAGER_FIRST).id);
        require_new(arrived(PACKET_EAGER_FIRST).id, &last);
    }
    send_tag(MEDIUM, true, PACKET_SYNC_FIRST);
    REQUIRE(arrived(PACKET_EAGER_MIDDLE).id == arrived(PACKET_SYNC_FIRST).id);
    send_tag(LARGE, false, PACKET_RTS);
    require_rendezvous(PACKET_RTS);

    /* A receive that is too short is refused by the acknowledgement that otherwise follows a get. */
    UCX(ucp_tag_recv_nbx)(loop.worker, target, SMALL, TAG, UINT64_MAX, &plain);
    loop_finish(UCX(ucp_tag_send_nbx)(loop.ep, source, LARGE, TAG, &plain));
    REQUIRE(arrived(PACKET_ATS).id == arrived(PACKET_RTS).id);

    /* Only the older protocols have a packet for a whole synchronous message, and a release may drop them. */
    putenv("UCX_PROTO_ENABLE=n");
    loop_open(UCP_FEATURE_TAG);
    loop_send_tag(TAG, SMALL, true);
    const struct wire *whole = find(PACKET_SYNC_ONLY);
    REQUIRE(!whole ||
            (whole->label == TAG && whole->size == SMALL && whole->id == arrived(PACKET_SYNC_ACK).id));
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_bytes, void *data, size_t nbytes,
                               const ucp_am_recv_param_t *param)
{
    (void)arg, (void)header, (void)header_bytes;
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        return UCS_OK;
    }
    REQUIRE(!UCS_PTR_IS_ERR(UCX(ucp_am_recv_data_nbx)(loop.worker, data, target, nbytes, &plain)));
    return UCS_INPROGRESS;
}

static struct wire send_am(size_t nbytes, uint32_t flags, enum packet first)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
    arrival_count = 0;
    loop_finish(UCX(ucp_am_send_nbx)(loop.ep, AM_ID, source, AM_HEADER_BYTES, source, nbytes, &param));
    REQUIRE((uint16_t)arrived(first).label == AM_ID);
    return arrived(first);
}

void try_am_packets(void)
{
    begin(CAN_AM_PACKETS, UCP_FEATURE_AM);
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
        .id = AM_ID,
        .cb = on_message,
    };
    OK(UCX(ucp_worker_set_am_recv_handler)(loop.worker, &handler));
    REQUIRE(send_am(SMALL, 0, PACKET_AM_ONLY).size == SMALL);
    REQUIRE(send_am(SMALL, UCP_AM_SEND_FLAG_REPLY, PACKET_AM_ONLY_REPLY).size == SMALL);
    uint32_t last = 0;
    for (int i = 0; i < 2; i++) {
        require_new(send_am(MEDIUM, 0, PACKET_AM_FIRST).id, &last);
        REQUIRE(arrived(PACKET_AM_MIDDLE).id == last);
    }
    REQUIRE(send_am(LARGE, 0, PACKET_AM_RTS).size == LARGE);
    require_rendezvous(PACKET_AM_RTS);
}

void try_rma_packets(void)
{
    begin(CAN_RMA_PACKETS, UCP_FEATURE_RMA | UCP_FEATURE_AMO64);
    ucp_rkey_h key = loop_expose();
    loop_finish(UCX(ucp_get_nbx)(loop.ep, source, SMALL, (uintptr_t)target, key, &plain));
    REQUIRE(arrived(PACKET_GET_REPLY).id == arrived(PACKET_GET_REQUEST).id);
    uint64_t operand = 1, result;
    ucp_request_param_t fetch = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                 .datatype = ucp_dt_make_contig(sizeof(operand)),
                                 .reply_buffer = &result};
    loop_finish(
        UCX(ucp_atomic_op_nbx)(loop.ep, UCP_ATOMIC_OP_ADD, &operand, 1, (uintptr_t)target, key, &fetch));
    REQUIRE(arrived(PACKET_ATOMIC_REPLY).id == arrived(PACKET_ATOMIC_REQUEST).id);
}
