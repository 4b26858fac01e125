/*
 * threads shared|own ROUNDS: four threads pass messages to themselves, on one worker or on one each.
 * A round is 50 receives and 50 sends. Every status, payload and callback is checked. Each thread reports its
 * totals and a digest of what it saw; with a worker of its own, that covers which calls finished at once and
 * the order of all callbacks.
 */
#include "lab.h"

#include <pthread.h>

enum { THREADS = 4, WINDOW = 50, LARGEST = 70000 };

typedef struct lane lane_t;

typedef struct {
    lane_t *lane;
    uint64_t serial;
    size_t size;
    ucs_status_t expected;
    atomic_int completions;
    uint8_t buffer[LARGEST];
} slot_t;

struct lane {
    ucp_worker_h worker;
    ucp_ep_h ep;
    uint64_t number, digest, sent_bytes, truncated;
    atomic_int open;
    slot_t sends[WINDOW], receives[WINDOW];
};

static int shared, rounds;

static void completed(slot_t *slot, ucs_status_t status, int by_callback)
{
    lane_t *lane = slot->lane;

    CHECK(status == slot->expected && slot->completions++ == 0);
    if (!shared) {
        lane->digest = lane->digest * 1000003 + slot->serial * 4 + (slot >= lane->receives) * 2 + by_callback;
    }
    lane->open--;
}

static void sent(void *request, ucs_status_t status, void *slot)
{
    ucp_request_free(request);
    completed(slot, status, 1);
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *data)
{
    slot_t *slot = data;

    CHECK(info->sender_tag == slot->lane->number);
    if (status == UCS_OK) {
        CHECK(info->length == slot->size && intact(slot->buffer, slot->size, slot->serial));
    }
    ucp_request_free(request);
    completed(slot, status, 1);
}

static void post_send(lane_t *lane, slot_t *slot)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = sent,
                                 .user_data = slot};
    void *request = ucp_tag_send_nbx(lane->ep, fill(slot->buffer, slot->size, slot->serial), slot->size,
                                     lane->number, &param);

    lane->sent_bytes += slot->size;
    if (!UCS_PTR_IS_PTR(request)) {
        completed(slot, UCS_PTR_STATUS(request), 0);
    }
}

static void post_receive(lane_t *lane, slot_t *slot)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                 .cb.recv = received,
                                 .user_data = slot};
    size_t room = slot->expected == UCS_OK ? slot->size : slot->size / 2;

    CHECK(
        UCS_PTR_IS_PTR(ucp_tag_recv_nbx(lane->worker, slot->buffer, room, lane->number, EVERY_BIT, &param)));
}

static void prepare(lane_t *lane, slot_t *slot, uint64_t serial, size_t size, ucs_status_t expected)
{
    slot->lane = lane;
    slot->serial = serial;
    slot->size = size;
    slot->expected = expected;
    slot->completions = 0;
    lane->open++;
}

static void *work(void *data)
{
    lane_t *lane = data;
    uint64_t state = lane->number, serial = lane->number << 32;

    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < WINDOW; i++) {
            uint64_t draw = random_below(&state, 1000);
            size_t size = draw < 2 ? LARGEST : draw < 20 ? 3000 : 8 + draw % 64;
            int truncates = draw == 999;

            prepare(lane, &lane->sends[i], ++serial, size, UCS_OK);
            prepare(lane, &lane->receives[i], serial, size, truncates ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK);
            lane->truncated += truncates;
        }
        /* Every other round, the messages arrive before their receives are posted. */
        for (int i = 0; i < 2 * WINDOW; i++) {
            if ((i < WINDOW) == round % 2) {
                post_send(lane, &lane->sends[i % WINDOW]);
            } else {
                post_receive(lane, &lane->receives[i % WINDOW]);
            }
        }
        while (lane->open > 0) {
            progress(lane->worker);
        }
    }
    return NULL;
}

int main(int argc, char **argv)
{
    static lane_t lanes[THREADS];
    pthread_t threads[THREADS];
    loop_t loops[THREADS];
    int workers;

    shared = !strcmp(argv[1], "shared");
    rounds = atoi(argv[2]);
    workers = shared ? 1 : THREADS;
    for (int i = 0; i < workers; i++) {
        loops[i].context = open_context(UCP_FEATURE_TAG);
        loops[i].worker =
            open_worker(loops[i].context, shared ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SERIALIZED);
        loops[i].ep = connect_workers(loops[i].worker, loops[i].worker);
    }
    for (int i = 0; i < THREADS; i++) {
        lanes[i].number = i;
        lanes[i].worker = loops[i % workers].worker;
        lanes[i].ep = loops[i % workers].ep;
        CHECK(pthread_create(&threads[i], NULL, work, &lanes[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        REPORT(
            "\"is\": \"thread\", \"tag\": %d, \"sent_bytes\": %lu, \"truncated\": %lu, \"digest\": \"%lx\"",
            i, lanes[i].sent_bytes, lanes[i].truncated, lanes[i].digest);
    }
    for (int i = 0; i < workers; i++) {
        loop_close(loops[i]);
    }
    return 0;
}
