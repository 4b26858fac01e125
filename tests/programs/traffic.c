/*
 * traffic RANKS tag|am|put|get|put-allocated|get-allocated COUNT SIZE...
 * Rank 0 makes COUNT operations of each size, one at a time, towards the last rank (itself, if alone).
 * Buffers come from malloc, except an allocated target, which UCX provides. Every payload is checked.
 */
#include "team.h"

enum { TAG = 7, AM_ID = 3 };

static ucp_ep_h ep;
static ucp_rkey_h rkey;
static uint8_t *local, *remote;
static int is_origin, is_target, arrived;
static void *fetch;

static ucs_status_t am_arrived(void *arg, const void *header, size_t header_size, void *data, size_t size,
                               const ucp_am_recv_param_t *param)
{
    arrived = 1;
    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        fetch = ucp_am_recv_data_nbx(worker, data, remote, size, &plain);
        return UCS_INPROGRESS;
    }
    fetch = NULL;
    memcpy(remote, data, size);
    return UCS_OK;
}

static void tag(size_t size)
{
    void *request = is_target ? ucp_tag_recv_nbx(worker, remote, size, TAG, EVERY_BIT, &plain) : NULL;

    barrier();
    if (is_origin) {
        OK(finish(worker, ucp_tag_send_nbx(ep, local, size, TAG, &plain)));
    }
    OK(finish(worker, request));
}

static void am(size_t size)
{
    if (is_origin) {
        OK(finish(worker, ucp_am_send_nbx(ep, AM_ID, NULL, 0, local, size, &plain)));
    }
    while (is_target && !arrived) {
        progress(worker);
    }
    OK(finish(worker, fetch));
    arrived = 0;
}

static void put(size_t size)
{
    if (is_origin) {
        OK(finish(worker, ucp_put_nbx(ep, local, size, board->region, rkey, &plain)));
        OK(finish(worker, ucp_ep_flush_nbx(ep, &plain)));
    }
}

static void get(size_t size)
{
    if (is_origin) {
        OK(finish(worker, ucp_get_nbx(ep, local, size, board->region, rkey, &plain)));
    }
}

static void move_and_check(void (*move)(size_t), size_t size, uint64_t serial)
{
    int fetches = move == get;

    if (fetches ? is_target : is_origin) {
        fill(fetches ? remote : local, size, serial);
    }
    barrier();
    move(size);
    barrier();
    if (fetches ? is_origin : is_target) {
        CHECK(intact(fetches ? local : remote, size, serial));
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*move)(size_t);
        uint64_t feature;
    } kinds[] = {{"tag", tag, UCP_FEATURE_TAG},           {"am", am, UCP_FEATURE_AM},
                 {"put", put, UCP_FEATURE_RMA},           {"get", get, UCP_FEATURE_RMA},
                 {"put-allocated", put, UCP_FEATURE_RMA}, {"get-allocated", get, UCP_FEATURE_RMA}};
    size_t kind = 0, largest = strtoul(argv[argc - 1], NULL, 0);
    uint64_t serial = 0;
    ucp_mem_h memory = NULL;

    while (strcmp(kinds[kind].name, argv[2]) != 0) {
        CHECK(++kind < LENGTH(kinds));
    }
    team_start(atoi(argv[1]), kinds[kind].feature);
    is_origin = rank == 0;
    is_target = rank == ranks - 1;
    local = malloc(largest);
    remote = malloc(largest);
    if (is_target && kinds[kind].feature == UCP_FEATURE_AM) {
        on_active_message(worker, AM_ID, am_arrived);
    }
    if (is_target && kinds[kind].feature == UCP_FEATURE_RMA) {
        ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};

        memory = expose(context, strstr(argv[2], "allocated") ? NULL : remote, largest, &board->key);
        OK(ucp_mem_query(memory, &attr));
        remote = strstr(argv[2], "allocated") ? attr.address : remote;
        board->region = (uintptr_t)remote;
    }
    barrier();
    if (is_origin) {
        ep = connect_to(worker, &board->addresses[ranks - 1]);
        OK(finish(worker, ucp_ep_flush_nbx(ep, &plain)));
    }
    if (is_origin && board->region) {
        OK(ucp_ep_rkey_unpack(ep, &board->key, &rkey));
    }

    for (int word = 4; word < argc; word++) {
        size_t size = strtoul(argv[word], NULL, 0);

        CHECK(size <= largest);
        for (int i = 0; i < atoi(argv[3]); i++) {
            move_and_check(kinds[kind].move, size, ++serial);
        }
    }

    if (rkey) {
        ucp_rkey_destroy(rkey);
    }
    if (memory) {
        OK(ucp_mem_unmap(context, memory));
    }
    team_stop(&ep, is_origin);
    return 0;
}
