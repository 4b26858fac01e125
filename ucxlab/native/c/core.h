/* What the extension's C files share. */
#pragma once

#include <Python.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include <ucp/api/ucp.h>
#include <ucs/config/parser.h>
#include <ucs/debug/log_def.h>
#include <uct/api/uct.h>

#include "exported.h"
#include "functions.h"

/* The base of the Python class Request. Python's lock on UCX, not the GIL, guards it while it is pending. */
struct ucxlab_op {
    PyObject_HEAD int status; /* UCS_INPROGRESS while pending */
    int kind;
    unsigned long long nbytes;
    unsigned long long result; /* the sender's tag, or the value that an atomic fetched */
    uint64_t operand;
    int fetches;
    void *request;   /* UCP's, while pending */
    PyObject *owner; /* the endpoint, worker or interface */
    PyObject *lease; /* keeps the native objects that the operation uses */
    PyObject *span;  /* keeps a buffer that Python described */
    PyObject *extra; /* keeps an active message's header, or a UCT call's arguments */
    Py_buffer view;  /* keeps a plain buffer */
    TAILQ_ENTRY(ucxlab_op) link;
};

typedef struct {
    void *address;
    size_t count;
    ucp_request_param_t param;
} ucxlab_data;

void ucxlab_op_finish(ucxlab_op *op, ucs_status_t status);
void ucxlab_ucp_issue(ucxlab_op *op, void *handle, ucxlab_data *data, const uint64_t *args);
ucxlab_event *ucxlab_event_add(int kind, void *target, size_t nbytes);
