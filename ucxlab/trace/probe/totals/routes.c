/* The routes of protocols' requests, which outlast the call that began them. */
#include "totals/routes.h"

#include <string.h>

enum { MAX_TRANSPORTS = 255, MAX_REQUESTS = 1 << 16 };

static char transports[1 + MAX_TRANSPORTS][sizeof(((struct total_record *)0)->transport)];

/* By address. UCX keeps requests side by side, so two share a place only among tens of thousands pending. */
static struct request {
    struct route route;
    uint64_t lead; /* bytes by which its transport is ahead of the others */
} requests[MAX_REQUESTS];

static struct request *request_at(uint32_t key)
{
    return &requests[key / (256 >> 3) % MAX_REQUESTS];
}

uint8_t transport_number(const char *name)
{
    for (int number = 1; number <= MAX_TRANSPORTS; number++) {
        if (!transports[number][0]) {
            memcpy(transports[number], name, strnlen(name, sizeof(transports[0]) - 1));
        }
        if (!strcmp(transports[number], name)) {
            return number;
        }
    }
    return 0;
}

const char *transport_name(uint8_t number)
{
    return transports[number];
}

ucs_status_t route_step(struct thread *thread, uct_pending_callback_t step, uct_pending_req_t *handle,
                        uint8_t protocol)
{
    uint32_t key = key_of(handle);
    struct request *request = request_at(key);
    struct frame outer = thread->frame;
    struct route *of_op = outer.kind == IN_COUNTED_OP ? outer.cause : NULL;
    if (of_op && !of_op->request) {
        of_op->request = key;
        *request = (struct request){.route = *of_op};
    } else if (request->route.request != key) {
        *request = (struct request){.route.request = key};
    }
    if (protocol && !request->route.transport) {
        request->route.protocol = protocol;
    }
    thread->frame = (struct frame){&request->route, key, IN_COUNTED_STEP, protocol};
    ucs_status_t status = step(handle);
    thread->frame = outer;
    return status;
}

static struct route *route_now(void)
{
    const struct thread *thread = this_thread;
    if (!thread || (thread->frame.kind != IN_COUNTED_OP && thread->frame.kind != IN_COUNTED_STEP)) {
        return NULL;
    }
    struct route *route = thread->frame.cause;
    return thread->frame.kind == IN_COUNTED_OP || route->request == thread->frame.request ? route : NULL;
}

struct route *route_unsized(void)
{
    struct route *route = route_now();
    return route && route->nbytes == UNSET ? route : NULL;
}

/* A majority vote by bytes: it names the transport that carried most of them, if one carried over half. */
static bool wins(struct request *request, uint8_t protocol, uint8_t transport, size_t nbytes)
{
    struct route *route = &request->route;
    request->lead = route->protocol == protocol ? request->lead : 0;
    route->protocol = protocol;
    if (route->transport == transport) {
        request->lead += nbytes;
        return true;
    }
    bool overtakes = nbytes >= request->lead;
    request->lead = overtakes ? nbytes - request->lead : request->lead - nbytes;
    return overtakes;
}

void route_transfer(const struct iface *iface, enum uct_op op, enum method method, uint8_t packet,
                    size_t nbytes)
{
    struct route *route = route_now();
    if (!route || iface->device_domain || !iface->packets) {
        return;
    }
    bool only_asks = packet == PACKET_RTS || (packet == PACKET_OFFLOAD_RTS && method != METHOD_ZCOPY);
    /* The reply to an emulated get comes back the way that its request went. */
    bool carries = !only_asks && (op != UOP_AM || carries_payload(packet) || packet == PACKET_GET_REQUEST);
    struct frame frame = this_thread->frame;
    if (carries && frame.kind == IN_COUNTED_STEP) {
        carries = wins((struct request *)route, frame.protocol, iface->transport, nbytes);
    }
    if (carries || (only_asks && !route->transport)) {
        route->transport = carries ? iface->transport : 0;
        route->transfer = transfer_key(op, method);
        route->packet = packet;
    }
}

void route_collect(struct route *route)
{
    struct route *learnt = &request_at(route->request)->route;
    if (learnt->request == route->request) {
        route->all = learnt->all;
        route->nbytes = route->nbytes == UNSET ? learnt->nbytes : route->nbytes;
    }
}

void route_from_step(struct route *route, struct frame frame)
{
    struct route *learnt = frame.cause;
    route->all = learnt->request == frame.request && learnt->protocol == frame.protocol ? learnt->all : 0;
    route->protocol = frame.protocol;
    /* Nothing tells when UCX takes this request's memory for another receive. */
    learnt->request = 0;
}
