/* Scenarios of calls.c: the _nb, _nbr and _nbi calls, which UCX builds on its _nbx ones. */

#define BYTES ucp_dt_make_contig(1)

static void old_sent(void *request, ucs_status_t status)
{
    called("old_sent", status);
}

static void old_received(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    CHECK(info->sender_tag == 1);
    called("old_received", status);
}

static void old_streamed(void *request, ucs_status_t status, size_t size)
{
    called("old_streamed", status);
}

static void *old_receive(size_t size)
{
    fresh(size);
    return CALL("tag_recv", size, 1, ucp_tag_recv_nb(receiver, in, size, BYTES, 1, EVERY_BIT, old_received));
}

static void older_tag(void)
{
    EACH_SIZE(size)
    {
        void *first = old_receive(size), *ours = own_request(), *theirs = own_request();
        ucs_status_t status;

        /* In units of 8 bytes, so that a count is not mistaken for a size. */
        both_arrive(
            first,
            CALL("tag_send", size, 1, ucp_tag_send_nb(ep, out, size / 8, ucp_dt_make_contig(8), 1, old_sent)),
            size);

        first = old_receive(size);
        both_arrive(first, CALL("tag_send", size, 1, ucp_tag_send_sync_nb(ep, out, size, BYTES, 1, old_sent)),
                    size);

        fresh(size);
        first = send_tag(size, 1, &plain);
        both_arrive(first,
                    CALL("tag_recv", size, 1,
                         ucp_tag_msg_recv_nb(receiver, in, size, BYTES, probe(1, 1), old_received)),
                    size);

        fresh(size);
        OK(CALL("tag_recv", size, 2, ucp_tag_recv_nbr(receiver, in, size, BYTES, 2, EVERY_BIT, theirs)));
        status = CALL("tag_send", size, 2, ucp_tag_send_nbr(ep, out, size, BYTES, 2, ours));
        CHECK(status == UCS_OK || status == UCS_INPROGRESS);
        await_own(status == UCS_OK ? NULL : ours);
        await_own(theirs);
        arrived(size);
    }
}

static void older_rma(void)
{
    uint64_t *word = (uint64_t *)in, before;

    EACH_SIZE(size)
    {
        fresh(size);
        CHECK(CALL("put", size, UNSAID, ucp_put_nbi(ep, out, size, REMOTE, rkey)) >= 0);
        OK(await(CALL("flush", UNSAID, UNSAID, ucp_ep_flush_nb(ep, 0, old_sent))));
        memset(out, 0, size);
        CHECK(CALL("get", size, UNSAID, ucp_get_nbi(ep, out, size, REMOTE, rkey)) >= 0);
        OK(await(CALL("flush", UNSAID, UNSAID, ucp_worker_flush_nb(sender, 0, old_sent))));
        CHECK(intact(out, size, size));

        fresh(size);
        OK(await(CALL("put", size, UNSAID, ucp_put_nb(ep, out, size, REMOTE, rkey, old_sent))));
        flush();
        memset(out, 0, size);
        OK(await(CALL("get", size, UNSAID, ucp_get_nb(ep, out, size, REMOTE, rkey, old_sent))));
        CHECK(intact(out, size, size));
    }
    *word = 40;
    OK(CALL("atomic", 8, UNSAID, ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, 1, 8, REMOTE, rkey)));
    flush();
    OK(await(CALL("atomic", 8, UNSAID,
                  ucp_atomic_fetch_nb(ep, UCP_ATOMIC_FETCH_OP_FADD, 1, &before, 8, REMOTE, rkey, old_sent))));
    CHECK(before == 41 && *word == 42);
}

static void older_stream(void)
{
    EACH_SIZE(size)
    {
        size_t got;
        void *first;

        fresh(size);
        first =
            CALL("stream_recv", size, UNSAID,
                 ucp_stream_recv_nb(back, in, size, BYTES, old_streamed, &got, UCP_STREAM_RECV_FLAG_WAITALL));
        both_arrive(first,
                    CALL("stream_send", size, UNSAID, ucp_stream_send_nb(ep, out, size, BYTES, old_sent, 0)),
                    size);
    }
}

/* These wait inside UCX, where nothing drives the other worker, so the sender is its own peer. */
static void blocking(void)
{
    ucp_ep_h own = connect_workers(sender, sender);
    ucp_rkey_h own_key;

    OK(CALL("flush", UNSAID, UNSAID, ucp_ep_flush(own)));
    OK(ucp_ep_rkey_unpack(own, &key, &own_key));
    EACH_SIZE(size)
    {
        fresh(size);
        OK(CALL("put", size, UNSAID, ucp_put(own, out, size, REMOTE, own_key)));
        OK(CALL("flush", UNSAID, UNSAID, ucp_ep_flush(own)));
        memset(out, 0, size);
        OK(CALL("get", size, UNSAID, ucp_get(own, out, size, REMOTE, own_key)));
        CHECK(intact(out, size, size));
    }
#if UCP_API_MINOR > 13 /* In 1.13 it never returns here. */
    OK(CALL("flush", UNSAID, UNSAID, ucp_worker_flush(sender)));
#endif
    ucp_rkey_destroy(own_key);
}

static ucs_status_t old_am_arrived(void *arg, void *data, size_t size, ucp_ep_h reply, unsigned flags)
{
    expect("am_recv", size, AM_ID, UCS_OK);
    memcpy(in, data, size);
    called("old_am_arrived", UCS_OK);
    return UCS_OK;
}

static void older_am(void)
{
    OK(ucp_worker_set_am_handler(receiver, AM_ID, old_am_arrived, NULL, UCP_AM_FLAG_WHOLE_MSG));
    EACH_SIZE(size)
    {
        fresh(size);
        OK(await(CALL("am_send", size, AM_ID, ucp_am_send_nb(ep, AM_ID, out, size, BYTES, old_sent, 0))));
        await_payload(size);
    }
}
