/*
 * The commonest tag sends and receives at level events: host memory, no request to hold, and nothing new to
 * learn. They record just what op.h's steps would, in two thirds of the instructions.
 */
#pragma once

#include "hooks/op.h"

#pragma GCC visibility push(hidden)

ucs_status_ptr_t shortcut_send(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                               const ucp_request_param_t *param, const struct ucp_library *ucp);
__typeof__(ucp_tag_recv_nbx) shortcut_receive;

/* The general steps, for a call that is not so plain. */
__typeof__(ucp_tag_send_nbx) record_tag_send;
__typeof__(ucp_tag_recv_nbx) record_tag_recv;

#pragma GCC visibility pop
