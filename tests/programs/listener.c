/*
 * listener close|die: ranks 1 and 2 connect to rank 0 by socket address, as Dask does, with peer error
 * handling. Each sends it a message of 64 bytes and one of 1 MiB, and gets as many back, all with the same
 * tag. With `die`, rank 2 then exits abruptly while rank 0 has a further message under way to it.
 */
#include "team.h"

#include <arpa/inet.h>

enum { TAG = 1, LARGEST = 1 << 20 };

static const size_t sizes[] = {64, LARGEST};
static uint8_t out[LARGEST], in[LARGEST];
static ucp_ep_h eps[2];
static int connections;

static void ignore_failure(void *unused, ucp_ep_h ep, ucs_status_t status)
{
}

static void open_ep(ucp_ep_params_t params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.cb = ignore_failure;
    OK(ucp_ep_create(worker, &params, &eps[connections++]));
}

static void accept_request(ucp_conn_request_h request, void *unused)
{
    open_ep((ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request});
}

static ucs_sock_addr_t loopback(uint16_t port)
{
    static struct sockaddr_in address = {.sin_family = AF_INET};

    address.sin_port = port;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return (ucs_sock_addr_t){(struct sockaddr *)&address, sizeof address};
}

static ucp_listener_h listen_on_loopback(void)
{
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = loopback(0),
                                    .conn_handler.cb = accept_request};
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucp_listener_h listener;

    OK(ucp_listener_create(worker, &params, &listener));
    OK(ucp_listener_query(listener, &attr));
    board->port = ((struct sockaddr_in *)&attr.sockaddr)->sin_port;
    return listener;
}

static void send_each_size(ucp_ep_h ep, int client)
{
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        OK(finish(worker, ucp_tag_send_nbx(ep, fill(out, sizes[i], client), sizes[i], TAG, &plain)));
    }
}

static void receive_each_size(int client)
{
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        OK(finish(worker, ucp_tag_recv_nbx(worker, in, LARGEST, TAG, EVERY_BIT, &plain)));
        CHECK(intact(in, sizes[i], client));
    }
}

int main(int argc, char **argv)
{
    ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucp_listener_h listener;

    team_start(3, UCP_FEATURE_TAG);
    listener = rank == 0 ? listen_on_loopback() : NULL;
    for (int client = 1; client < ranks; client++) {
        barrier();
        if (rank == client) {
            open_ep((ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                                      .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                                      .sockaddr = loopback(board->port)});
            send_each_size(eps[0], client);
            receive_each_size(client);
        } else if (rank == 0) {
            receive_each_size(client);
            send_each_size(eps[client - 1], client);
        }
    }
    barrier();

    if (!strcmp(argv[1], "die")) {
        void *doomed = rank == 0 ? ucp_tag_send_nbx(eps[1], out, LARGEST, TAG, &plain) : NULL;

        barrier();
        if (rank == 2) {
            _exit(0);
        }
        if (rank == 0) {
            REPORT("\"is\": \"failure\", \"status\": \"%s\"", ucs_status_string(finish(worker, doomed)));
        }
    }
    for (int i = 0; i < connections; i++) {
        finish(worker, ucp_ep_close_nbx(eps[i], &force));
    }
    if (listener) {
        ucp_listener_destroy(listener);
    }
    team_leave();
    return 0;
}
