/* Scenarios of calls.c: the _nbx calls. */

static void *own_request(void)
{
    static _Alignas(64) char pool[2][4096];
    static int turn;
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};

    OK(ucp_context_query(context, &attr));
    CHECK(attr.request_size < sizeof *pool);
    return (char *)memset(pool[turn++ % 2], 0xa5, sizeof *pool) + attr.request_size;
}

static void await_own(void *request)
{
    CHECK(!UCS_PTR_IS_ERR(request));
    while (request && ucp_request_check_status(request) == UCS_INPROGRESS) {
        progress_both();
    }
    CHECK(!request || ucp_request_check_status(request) == UCS_OK);
}

static void sent(void *request, ucs_status_t status, void *name)
{
    called(name, status);
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *name)
{
    called(name, status);
}

#define WITH_CALLBACK (UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA)
static const ucp_request_param_t on_sent = {
    .op_attr_mask = WITH_CALLBACK, .cb.send = sent, .user_data = "sent"};
static const ucp_request_param_t on_received = {
    .op_attr_mask = WITH_CALLBACK, .cb.recv = received, .user_data = "received"};

static void own_requests(void)
{
    for (int with_callback = 0; with_callback < 2; with_callback++) {
        EACH_SIZE(size)
        {
            ucp_request_param_t send = with_callback ? on_sent : plain,
                                receive = with_callback ? on_received : plain;
            void *first;

            send.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST;
            send.request = own_request();
            receive.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST;
            receive.request = own_request();
            fresh(size);
            first = receive_tag(size, 3, &receive);
            await_own(send_tag(size, 3, &send));
            await_own(first);
            arrived(size);
        }
    }
}

/* Freeing a request does not stop its operation, but UCX no longer runs its callback. */
static void freed(void)
{
    for (int with_callback = 0; with_callback < 2; with_callback++) {
        fresh(LARGE);
        ucp_request_free(send_tag(LARGE, 4, with_callback ? &on_sent : &plain));
        OK(await(receive_tag(LARGE, 4, &plain)));
        arrived(LARGE);

        fresh(LARGE);
        ucp_request_free(receive_tag(LARGE, 5, with_callback ? &on_received : &plain));
        OK(await(send_tag(LARGE, 5, &plain)));
        await_payload(LARGE);
    }
    CHECK(callbacks == 0);
    /* These reuse the freed requests' addresses. */
    EACH_SIZE(size)
    {
        void *first;

        fresh(size);
        first = receive_tag(size, 6, &on_received);
        both_arrive(first, send_tag(size, 6, &on_sent), size);
    }
}

enum { LINKS = 9 };

static void next_link(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *data);

static void post_link(ucp_tag_t link)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                 .cb.recv = next_link};

    receive_tag(SMALL, link, &param);
    /* The older call too: it must count even when this callback runs inside another call. */
    CHECK(CALL("tag_send", SMALL, link, ucp_tag_send_nb(ep, out, SMALL, ucp_dt_make_contig(1), link, NULL)) ==
          NULL);
}

static void next_link(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *data)
{
    called("link", status);
    if (info->sender_tag + 1 < LINKS) {
        post_link(info->sender_tag + 1);
    }
    ucp_request_free(request);
}

static void first_link(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    called("first_link", status);
    post_link(0);
}

static void from_callbacks(void)
{
    void *request;

    OK(await(send_tag(SMALL, 100, &plain)));
    probe(100, 0);
    request = CALL("tag_recv", SMALL, 100,
                   ucp_tag_recv_nb(receiver, in, SMALL, ucp_dt_make_contig(1), 100, EVERY_BIT, first_link));
    CHECK(callbacks == 1);
    await_callbacks(1 + LINKS);
    OK(await(request));
}

static void typed_message(size_t size, ucp_datatype_t type, void *from, void *to, size_t count)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = type};
    void *first;

    fresh(size);
    first = CALL("tag_recv", size, 8, ucp_tag_recv_nbx(receiver, to, count, 8, EVERY_BIT, &param));
    both_arrive(first, CALL("tag_send", size, 8, ucp_tag_send_nbx(ep, from, count, 8, &param)), size);
}

static void iov(void)
{
    EACH_SIZE(size)
    {
        ucp_dt_iov_t from[] = {{out, 5}, {out + 5, 0}, {out + 5, size - 5}};
        ucp_dt_iov_t to[] = {{in, size / 2}, {in + size / 2, 1}, {in + size / 2 + 1, size / 2 - 1}};

        typed_message(size, ucp_dt_make_iov(), from, to, 3);
    }
}

/* A datatype of 8-byte items, which reports each call that opens or closes it: the probe must make none
 * itself. */
typedef struct {
    uint8_t *bytes;
    size_t size;
} items_t;

static void *start_unpack(void *unused, void *buffer, size_t count)
{
    items_t *items = malloc(sizeof *items);

    called("start", UCS_OK);
    *items = (items_t){buffer, count * 8};
    return items;
}

static void *start_pack(void *unused, const void *buffer, size_t count)
{
    return start_unpack(unused, (void *)buffer, count);
}

static size_t packed_size(void *items)
{
    return ((items_t *)items)->size;
}

static size_t pack(void *state, size_t offset, void *to, size_t room)
{
    items_t *items = state;
    size_t size = items->size - offset < room ? items->size - offset : room;

    memcpy(to, items->bytes + offset, size);
    return size;
}

static ucs_status_t unpack(void *items, size_t offset, const void *from, size_t size)
{
    memcpy(((items_t *)items)->bytes + offset, from, size);
    return UCS_OK;
}

static void finish_items(void *items)
{
    called("finish", UCS_OK);
    free(items);
}

static void generic(void)
{
    ucp_generic_dt_ops_t ops = {start_pack, start_unpack, packed_size, pack, unpack, finish_items};
    ucp_datatype_t type;

    OK(ucp_dt_create_generic(&ops, NULL, &type));
    EACH_SIZE(size)
    {
        typed_message(size, type, out, in, size / 8);
    }
    ucp_dt_destroy(type);
}

static void failures(void)
{
    ucp_request_param_t at_once = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    void *request;

    expect("tag_recv", UNSAID, 9, UCS_ERR_CANCELED);
    request = ucp_tag_recv_nbx(receiver, in, SMALL, 9, EVERY_BIT, &on_received);
    ucp_request_cancel(receiver, request);
    CHECK(await(request) == UCS_ERR_CANCELED);

    EACH_SIZE(size)
    {
        expect("tag_recv", UNSAID, 10, UCS_ERR_MESSAGE_TRUNCATED);
        request = ucp_tag_recv_nbx(receiver, in, size - 1, 10, EVERY_BIT, &on_received);
        OK(await(send_tag(size, 10, &plain)));
        CHECK(await(request) == UCS_ERR_MESSAGE_TRUNCATED);
    }

    expect("tag_send", UNSAID, 11, UCS_ERR_NO_RESOURCE);
    CHECK(await(ucp_tag_send_nbx(ep, out, LARGE, 11, &at_once)) == UCS_ERR_NO_RESOURCE);
}

/* The message is there first, and a wildcard takes it: tag and size are known only from what arrived. */
static void unexpected(void)
{
    ucp_tag_recv_info_t info;
    ucp_request_param_t with_info = {.op_attr_mask = UCP_OP_ATTR_FIELD_RECV_INFO,
                                     .recv_info.tag_info = &info};
    const ucp_request_param_t *params[] = {&plain, &with_info, &on_received};

    for (size_t way = 0; way < LENGTH(params); way++) {
        EACH_SIZE(size)
        {
            void *first;

            fresh(size);
            first = send_tag(size, 12, &plain);
            probe(12, 0);
            both_arrive(first,
                        CALL("tag_recv", size, 12, ucp_tag_recv_nbx(receiver, in, LARGE, 0, 0, params[way])),
                        size);

            fresh(size);
            first = send_tag(size, 13, &plain);
            both_arrive(first,
                        CALL("tag_recv", size, 13,
                             ucp_tag_msg_recv_nbx(receiver, in, LARGE, probe(13, 1), params[way])),
                        size);
        }
    }
}

static void streams(void)
{
    ucp_request_param_t whole = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    size_t got;
    void *first;

    EACH_SIZE(size)
    {
        fresh(size);
        first = CALL("stream_recv", size, UNSAID, ucp_stream_recv_nbx(back, in, size, &got, &whole));
        both_arrive(first, CALL("stream_send", size, UNSAID, ucp_stream_send_nbx(ep, out, size, &on_sent)),
                    size);
    }
    fresh(SMALL);
    first = CALL("stream_recv", SMALL, UNSAID, ucp_stream_recv_nbx(back, in, LARGE, &got, &plain));
    both_arrive(first, CALL("stream_send", SMALL, UNSAID, ucp_stream_send_nbx(ep, out, SMALL, &plain)),
                SMALL);
}

static void atomics(void)
{
    uint64_t *word = (uint64_t *)in, operand = 2, reply = 0;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                 .datatype = ucp_dt_make_contig(8),
                                 .reply_buffer = &reply};

    OK(await(CALL("atomic", 8, UNSAID,
                  ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &operand, 1, REMOTE, rkey, &param))));
    flush();
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    reply = 7;
    OK(await(CALL("atomic", 8, UNSAID,
                  ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_CSWAP, &operand, 1, REMOTE, rkey, &param))));
    CHECK(reply == 2 && *word == 7);
}

static const char am_header[] = "not part of the payload";

static void fetched(void *request, ucs_status_t status, size_t size, void *unused)
{
    called("fetched", status);
    ucp_request_free(request);
}

static ucs_status_t am_arrived(void *arg, const void *header, size_t header_size, void *data, size_t size,
                               const ucp_am_recv_param_t *param)
{
    ucp_request_param_t then = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv_am = fetched};

    CHECK(header_size == sizeof am_header && !strcmp(header, am_header));
    expect("am_recv", size, AM_ID, UCS_OK);
    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        CHECK(!UCS_PTR_IS_ERR(ucp_am_recv_data_nbx(receiver, data, in, size, &then)));
        return UCS_INPROGRESS;
    }
    memcpy(in, data, size);
    return UCS_OK;
}

static void active_messages(void)
{
    static const unsigned flags[] = {0, UCP_AM_SEND_FLAG_REPLY, UCP_AM_SEND_FLAG_EAGER,
                                     UCP_AM_SEND_FLAG_RNDV};

    on_active_message(receiver, AM_ID, am_arrived);
    for (size_t way = 0; way < LENGTH(flags); way++) {
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags[way]};

        EACH_SIZE(size)
        {
            fresh(size);
            OK(await(CALL("am_send", size, AM_ID,
                          ucp_am_send_nbx(ep, AM_ID, am_header, sizeof am_header, out, size, &param))));
            await_payload(size);
        }
    }
}
