/* Posts operations, and holds their buffers until UCX has finished with them.
 *
 * This file uses Python's C API instead of cffi. Taking the buffer, calling UCX and noting the operation as
 * pending are then one step, which is quick and which Ctrl-C cannot split. Callers hold the lock on UCX. */
#include "core.h"

#include <structmember.h>

enum { MAX_ARGS = 7 };

/* Each list owns a reference to its operations. A finished one has yet to let go of its buffer, which needs
 * the GIL. */
TAILQ_HEAD(op_list, ucxlab_op);
static struct op_list pending = TAILQ_HEAD_INITIALIZER(pending), finished = TAILQ_HEAD_INITIALIZER(finished);
static PyObject *request_type, *describe, *refuse_integer;

void ucxlab_op_finish(ucxlab_op *op, ucs_status_t status)
{
    TAILQ_REMOVE(&pending, op, link);
    TAILQ_INSERT_TAIL(&finished, op, link);
    op->request = NULL;
    __atomic_store_n(&op->status, status, __ATOMIC_RELEASE);
}

static void let_go(ucxlab_op *op)
{
    PyBuffer_Release(&op->view);
    Py_CLEAR(op->span);
    Py_CLEAR(op->extra);
    Py_CLEAR(op->lease);
}

static PyObject *reap(PyObject *module, PyObject *unused)
{
    /* One at a time, since letting go can run Python code that comes back here. */
    for (ucxlab_op *op; (op = TAILQ_FIRST(&finished)) != NULL;) {
        TAILQ_REMOVE(&finished, op, link);
        let_go(op);
        Py_DECREF((PyObject *)op);
    }
    Py_RETURN_NONE;
}

static void op_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    let_go((ucxlab_op *)self);
    Py_CLEAR(((ucxlab_op *)self)->owner);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

static ucxlab_op *op_new(int kind, PyObject *owner, PyObject *lease, PyObject *extra)
{
    ucxlab_op *op = (ucxlab_op *)PyType_GenericAlloc((PyTypeObject *)request_type, 0);
    if (op != NULL) {
        op->kind = kind;
        op->owner = Py_NewRef(owner);
        op->lease = Py_NewRef(lease);
        op->extra = Py_NewRef(extra);
    }
    return op;
}

static void op_start(ucxlab_op *op)
{
    op->status = UCS_INPROGRESS;
    Py_INCREF((PyObject *)op);
    TAILQ_INSERT_TAIL(&pending, op, link);
}

static int take_integer(PyObject *object, uint64_t *value)
{
    PyObject *integer = PyNumber_Index(object);
    if (integer != NULL) {
        *value = PyLong_AsUnsignedLongLong(integer);
        Py_DECREF(integer);
        if (*value != UINT64_MAX || !PyErr_Occurred())
            return 0;
    }
    PyErr_Clear();
    Py_XDECREF(PyObject_CallFunctionObjArgs(refuse_integer, object, NULL));
    return -1;
}

static int take_plain_buffer(ucxlab_op *op, PyObject *object, int writable)
{
    int flags = PyBUF_ANY_CONTIGUOUS | PyBUF_FORMAT | (writable ? PyBUF_WRITABLE : 0);
    if (!PyObject_CheckBuffer(object))
        return 0;
    if (PyObject_GetBuffer(object, &op->view, flags) < 0) {
        PyErr_Clear();
        return 0;
    }
    if (op->view.format != NULL && strchr(op->view.format, 'O') != NULL) { /* may hold Python objects */
        PyBuffer_Release(&op->view);
        return 0;
    }
    return 1;
}

/* Everything but plain host memory goes to Python, which describes it or says what is wrong with it. */
static int take_buffer(ucxlab_op *op, PyObject *object, ucxlab_data *data)
{
    int writable = op->kind < UCXLAB_TAG_SEND, memory_type;
    unsigned long long address, iov_count;

    if (take_plain_buffer(op, object, writable)) {
        data->address = op->view.buf;
        op->nbytes = data->count = op->view.len;
        return 0;
    }
    op->span = PyObject_CallFunction(describe, "OiO", object, writable, op->owner);
    PyObject *kept;
    if (op->span == NULL ||
        !PyArg_ParseTuple(op->span, "KKKiO", &address, &op->nbytes, &iov_count, &memory_type, &kept))
        return -1;
    data->address = (void *)(uintptr_t)address;
    data->count = iov_count ? iov_count : op->nbytes;
    if (iov_count) {
        data->param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        data->param.datatype = ucp_dt_make_iov();
    }
    if (memory_type > UCS_MEMORY_TYPE_HOST) {
        data->param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
        data->param.memory_type = memory_type;
    }
    return 0;
}

/* post(kind, owner, lease, handle, buffer, extra, *integers) -> Request */
static PyObject *post(PyObject *module, PyObject *const *argv, Py_ssize_t argc)
{
    uint64_t args[MAX_ARGS] = {0};
    ucxlab_data data = {0};

    if (argc < 6 || argc > 6 + MAX_ARGS)
        return PyErr_Format(PyExc_TypeError, "post() takes 6 to %d arguments", 6 + MAX_ARGS);
    for (Py_ssize_t i = 6; i < argc; i++) {
        if (take_integer(argv[i], &args[i - 6]) < 0)
            return NULL;
    }
    ucxlab_op *op = op_new(PyLong_AsLong(argv[0]), argv[1], argv[2], argv[5]);
    if (op == NULL)
        return NULL;
    if (op->kind < UCXLAB_ATOMIC && take_buffer(op, argv[4], &data) < 0) {
        Py_DECREF((PyObject *)op);
        return NULL;
    }
    void *handle = PyLong_AsVoidPtr(argv[3]);
    op_start(op);
    if (op->kind != UCXLAB_UCT) /* Python issues those itself */
        ucxlab_ucp_issue(op, handle, &data, args);
    Py_DECREF(reap(NULL, NULL));
    return (PyObject *)op;
}

static PyObject *list_pending(PyObject *module, PyObject *unused)
{
    PyObject *list = PyList_New(0);
    for (ucxlab_op *op = TAILQ_FIRST(&pending); op != NULL; op = TAILQ_NEXT(op, link)) {
        if (list != NULL && PyList_Append(list, (PyObject *)op) < 0)
            Py_CLEAR(list);
    }
    return list;
}

/* abandon(request): cancels an operation whose worker is gone. The request keeps its buffer while it lives.
 */
static PyObject *abandon(PyObject *module, PyObject *request)
{
    ucxlab_op *op = (ucxlab_op *)request;
    if (op->status == UCS_INPROGRESS) {
        ucxlab_op_finish(op, UCS_ERR_CANCELED);
        TAILQ_REMOVE(&finished, op, link);
        Py_DECREF(request);
    }
    Py_RETURN_NONE;
}

static PyObject *address_of(PyObject *module, PyObject *memoryview)
{
    Py_buffer view;
    if (PyObject_GetBuffer(memoryview, &view, PyBUF_FULL_RO) < 0)
        return NULL;
    void *address = view.buf;
    PyBuffer_Release(&view);
    return PyLong_FromVoidPtr(address);
}

/* configure(Request, describe, refuse_integer) */
static PyObject *configure(PyObject *module, PyObject *args)
{
    if (!PyArg_ParseTuple(args, "OOO", &request_type, &describe, &refuse_integer))
        return NULL;
    Py_INCREF(args); /* holds the three for good */
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"post", (PyCFunction)(void (*)(void))post, METH_FASTCALL},
    {"reap", reap, METH_NOARGS},
    {"pending", list_pending, METH_NOARGS},
    {"abandon", abandon, METH_O},
    {"address_of", address_of, METH_O},
    {"configure", configure, METH_VARARGS},
    {NULL},
};

static PyMemberDef members[] = {
    {"_status", T_INT, offsetof(ucxlab_op, status), READONLY},
    {"_kind", T_INT, offsetof(ucxlab_op, kind), READONLY},
    {"_fetches", T_INT, offsetof(ucxlab_op, fetches), READONLY},
    {"_nbytes", T_ULONGLONG, offsetof(ucxlab_op, nbytes), READONLY},
    {"_result", T_ULONGLONG, offsetof(ucxlab_op, result), READONLY},
    {"_owner", T_OBJECT, offsetof(ucxlab_op, owner), READONLY},
    {"_lease", T_OBJECT, offsetof(ucxlab_op, lease), 0},
    {NULL},
};

static PyType_Slot type_slots[] = {{Py_tp_dealloc, op_dealloc}, {Py_tp_members, members}, {0, NULL}};

static PyType_Spec type_spec = {
    .name = "ucxlab.native.Operation",
    .basicsize = sizeof(ucxlab_op),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = type_slots,
};

/* Adds this file's functions and type to an empty module, given by its id(). */
void ucxlab_install(uintptr_t module)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *type = PyType_FromSpec(&type_spec);
    if (type == NULL || PyModule_AddObjectRef((PyObject *)module, "Operation", type) < 0 ||
        PyModule_AddFunctions((PyObject *)module, functions) < 0)
        PyErr_WriteUnraisable((PyObject *)module);
    Py_XDECREF(type);
    PyGILState_Release(gil);
}
