/*
 * workload SEED MESSAGES named|anonymous
 * Three processes each send MESSAGES tag, synchronous and active messages to one another and to themselves,
 * up to 64 at a time, and take them with exact and wildcard receives, probes and cancels. A named tag holds
 * its sender's rank, as MPI's do. Tags and sizes repeat, so only the serial number in its payload tells one
 * message from another. Each process reports the serial number of its n-th call of each kind; an active
 * message is received when its handler is given the data or, in a rendezvous, when the program asks for it.
 */
#include "team.h"

enum { RANKS = 3, TAGS = 3, AM_IDS = 2, MOST_SENDS = 64, MOST_RECEIVES = 24, LARGEST = 1200000 };
enum { TAG_BITS = 0xff, SOURCE_BITS = 0xff00 };
enum { TAG_SEND, TAG_RECV, AM_SEND, AM_RECV };

static const char *const op_names[] = {"tag_send", "tag_recv", "am_send", "am_recv"};
static const size_t sizes[] = {8,    8,    8,    8,     64,    64,     64,     1000,
                               1000, 5000, 5000, 12000, 30000, 100000, 300000, LARGEST};

typedef struct {
    int to, is_active, is_synchronous, label;
    size_t size;
} message_t;

typedef struct call {
    int op, ordinal;
    uint64_t serial;
    size_t size;
    void *buffer, *request, *rendezvous;
    struct call *next;
} call_t;

static uint64_t seed, dice;
static int messages, sources, posted[LENGTH(op_names)], open_calls[LENGTH(op_names)], sent, awaited;
static ucp_ep_h eps[RANKS];
static call_t *calls;

/* Every process can work out every message from its serial number. */
static message_t planned(uint64_t serial)
{
    uint64_t state = (seed + serial) * 0x9e3779b97f4a7c15u;
    message_t message;

    state ^= state >> 29;
    message.to = random_below(&state, RANKS);
    message.is_active = random_below(&state, 4) == 0;
    message.is_synchronous = random_below(&state, 8) == 0;
    message.label = random_below(&state, message.is_active ? AM_IDS : TAGS);
    message.size = sizes[random_below(&state, LENGTH(sizes))];
    return message;
}

static call_t *begin(int op, size_t size)
{
    call_t *call = malloc(sizeof *call);

    *call = (call_t){.op = op, .size = size, .buffer = malloc(size), .next = calls};
    open_calls[op]++;
    if (op != AM_RECV) {
        call->ordinal = posted[op]++;
    }
    return calls = call;
}

static void end(call_t *call, ucs_status_t status)
{
    int receives = call->op == TAG_RECV || call->op == AM_RECV;

    CHECK(status == UCS_OK || (status == UCS_ERR_CANCELED && call->op == TAG_RECV));
    if (receives && status == UCS_OK) {
        memcpy(&call->serial, call->buffer, sizeof call->serial);
        CHECK(intact(call->buffer, planned(call->serial).size, call->serial));
        awaited--;
    }
    REPORT("\"is\": \"call\", \"op\": \"%s\", \"ordinal\": %d, \"serial\": %ld, \"nbytes\": %zu",
           op_names[call->op], call->ordinal, status == UCS_OK ? (long)call->serial : -1,
           planned(call->serial).size);
    open_calls[call->op]--;
    free(call->buffer);
    free(call);
}

static void reap(void)
{
    for (call_t **link = &calls, *call; (call = *link) != NULL;) {
        if (call->rendezvous ||
            (UCS_PTR_IS_PTR(call->request) && ucp_request_check_status(call->request) == UCS_INPROGRESS)) {
            link = &call->next;
        } else {
            *link = call->next;
            end(call, finish(worker, call->request));
        }
    }
}

static void send_next(void)
{
    uint64_t serial = rank * messages + sent++;
    message_t message = planned(serial);
    call_t *call = begin(message.is_active ? AM_SEND : TAG_SEND, message.size);

    fill(call->buffer, call->size, call->serial = serial);
    if (message.is_active) {
        call->request =
            ucp_am_send_nbx(eps[message.to], message.label, NULL, 0, call->buffer, call->size, &plain);
    } else {
        call->request = (message.is_synchronous ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(
            eps[message.to], call->buffer, call->size, (rank % sources) << 8 | message.label, &plain);
    }
}

static void fetch(call_t *call)
{
    void *rendezvous = call->rendezvous;

    call->rendezvous = NULL;
    call->ordinal = posted[AM_RECV]++;
    call->request = ucp_am_recv_data_nbx(worker, rendezvous, call->buffer, call->size, &plain);
}

static ucs_status_t am_arrived(void *arg, const void *header, size_t header_size, void *data, size_t size,
                               const ucp_am_recv_param_t *param)
{
    call_t *call = begin(AM_RECV, size);

    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        call->ordinal = posted[AM_RECV]++;
        memcpy(call->buffer, data, size);
        return UCS_OK;
    }
    call->rendezvous = data;
    if (random_below(&dice, 2)) {
        fetch(call);
    }
    return UCS_INPROGRESS;
}

static void receive(int by_probe)
{
    static const ucp_tag_t masks[] = {EVERY_BIT, EVERY_BIT, TAG_BITS, SOURCE_BITS, 0};
    ucp_tag_t source = random_below(&dice, sources), tag = source << 8 | random_below(&dice, TAGS);
    ucp_tag_t mask = masks[random_below(&dice, LENGTH(masks))];
    int removes = random_below(&dice, 2);
    ucp_tag_recv_info_t info = {.length = LARGEST};
    ucp_tag_message_h message = by_probe ? ucp_tag_probe_nb(worker, tag, mask, removes, &info) : NULL;
    call_t *call;

    if (by_probe && (!message || !removes)) {
        return;
    }
    call = begin(TAG_RECV, info.length);
    call->request = message ? ucp_tag_msg_recv_nbx(worker, call->buffer, call->size, message, &plain)
                            : ucp_tag_recv_nbx(worker, call->buffer, call->size, tag, mask, &plain);
}

static call_t *any_open(int op)
{
    int skip = open_calls[op] ? random_below(&dice, open_calls[op]) : 0;
    call_t *call = calls;

    while (call && (call->op != op || skip-- > 0)) {
        call = call->next;
    }
    return call;
}

static void act(void)
{
    uint64_t draw = random_below(&dice, 100);
    call_t *call;

    if (draw < 4) {
        for (int burst = random_below(&dice, MOST_SENDS); burst >= 0; burst--) {
            if (sent < messages && open_calls[TAG_SEND] + open_calls[AM_SEND] < MOST_SENDS) {
                send_next();
            }
        }
    } else if (draw < 40 && open_calls[TAG_RECV] < MOST_RECEIVES) {
        receive(draw < 20);
    } else if (draw >= 40 && draw < 43 && (call = any_open(TAG_RECV)) && UCS_PTR_IS_PTR(call->request)) {
        ucp_request_cancel(worker, call->request);
    } else if (draw >= 43 && draw < 50 && (call = any_open(AM_RECV)) && call->rendezvous) {
        fetch(call);
    } else {
        progress(worker);
    }
    reap();
}

int main(int argc, char **argv)
{
    seed = strtoul(argv[1], NULL, 0) << 32;
    messages = atoi(argv[2]);
    sources = strcmp(argv[3], "named") ? 1 : RANKS;
    team_start(RANKS, UCP_FEATURE_TAG | UCP_FEATURE_AM);
    dice = seed + rank;
    for (int serial = 0; serial < RANKS * messages; serial++) {
        awaited += planned(serial).to == rank;
    }
    for (int id = 0; id < AM_IDS; id++) {
        on_active_message(worker, id, am_arrived);
    }
    for (int to = 0; to < RANKS; to++) {
        eps[to] = connect_to(worker, &board->addresses[to]);
    }
    barrier();

    while (sent < messages || awaited > 0 || open_calls[TAG_SEND] + open_calls[AM_SEND] > 0) {
        act();
    }
    for (call_t *call = calls; call; call = call->next) {
        ucp_request_cancel(worker, call->request);
    }
    reap();
    CHECK(calls == NULL);
    team_stop(eps, RANKS);
    return 0;
}
