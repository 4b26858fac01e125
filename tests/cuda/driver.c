/*
 * A stand-in for libcuda: one GPU, with the calls that UCX's cuda_copy and cuda_ipc make. It keeps what makes
 * a GPU hard to use. A device pointer faults when the host touches it, and a copy is carried out only when
 * its event has been asked about three times. test_driver.py holds it to the answers of NVIDIA's driver.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
    NOT_SUPPORTED = 801,
};

enum { QUERIES_UNTIL_DONE = 3 };
static const size_t DEVICE_BYTES = (size_t)80 << 30;

/* Recursive, because UCX hooks munmap and may come back from there to unregister memory. */
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void unlock(int *unused)
{
    pthread_mutex_unlock(&mutex);
}

#define LOCK_UNTIL_RETURN() __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)

/* The device, and its one context */

static int primary_users;
static __thread void *contexts[16];
static __thread int depth;

int cuInit(unsigned flags)
{
    return SUCCESS;
}

int cuGetErrorString(int result, const char **text)
{
    static __thread char words[40];
    snprintf(words, sizeof(words), "stand-in driver's error %d", result);
    *text = words;
    return SUCCESS;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *missing)
{
    *function = NULL;
    *missing = 1;
    return SUCCESS;
}

int cuDeviceGetCount(int *count)
{
    *count = 1;
    return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = 0;
    return ordinal ? INVALID_DEVICE : SUCCESS;
}

int cuDeviceGetName(char *name, int length, int device)
{
    snprintf(name, length, "ucxlab stand-in");
    return SUCCESS;
}

int cuDeviceGetUuid(char uuid[16], int device)
{
    memset(uuid, 7, 16);
    return SUCCESS;
}

int cuDeviceGetUuid_v2(char uuid[16], int device) __attribute__((alias("cuDeviceGetUuid")));

int cuDeviceTotalMem_v2(size_t *nbytes, int device)
{
    *nbytes = DEVICE_BYTES;
    return SUCCESS;
}

/* UCX takes cuda_ipc's bandwidth, and so its thresholds, from the generation: this is an H100's. */
int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    enum { PCI_BUS = 33, GENERATION = 75 };
    *value = attribute == GENERATION ? 9 : attribute == PCI_BUS ? 0xee : 0;
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    LOCK_UNTIL_RETURN();
    primary_users++;
    *context = &primary_users;
    return SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    LOCK_UNTIL_RETURN();
    if (!primary_users) {
        return INVALID_CONTEXT;
    }
    primary_users--;
    return SUCCESS;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = primary_users > 0;
    return SUCCESS;
}

int cuCtxGetCurrent(void **context)
{
    *context = depth ? contexts[depth - 1] : NULL;
    return SUCCESS;
}

int cuCtxPushCurrent_v2(void *context)
{
    if (!context || depth == sizeof(contexts) / sizeof(*contexts)) {
        return INVALID_VALUE;
    }
    contexts[depth++] = context;
    return SUCCESS;
}

int cuCtxPopCurrent_v2(void **context)
{
    if (!depth) {
        return INVALID_CONTEXT;
    }
    depth--;
    if (context) {
        *context = contexts[depth];
    }
    return SUCCESS;
}

int cuCtxSetCurrent(void *context)
{
    depth -= depth > 0;
    return context ? cuCtxPushCurrent_v2(context) : SUCCESS;
}

int cuCtxGetDevice(int *device)
{
    if (!depth) {
        return INVALID_CONTEXT;
    }
    *device = 0;
    return SUCCESS;
}

int cuCtxGetId(void *context, unsigned long long *id)
{
    *id = 1;
    return context || depth ? SUCCESS : INVALID_CONTEXT;
}

/* Memory */

enum kind { DEVICE, IMPORTED, MANAGED, PINNED };

static struct block {
    char *start; /* what the program holds */
    char *bytes; /* where the data is: for the device's memory, a mapping that only this file knows */
    size_t nbytes;
    enum kind kind;
    int file;
    uint64_t id;
    struct block *next;
} *blocks;

struct ipc_handle {
    pid_t owner;
    int file;
    size_t nbytes;
    uint64_t id; /* UCX 1.17 takes equal handles for the same allocation */
    char unused[40];
};

static void finish_all_copies(void);

static struct block *overlapping(const char *start, size_t nbytes)
{
    struct block *block = blocks;
    while (block && (start >= block->start + block->nbytes || start + nbytes <= block->start)) {
        block = block->next;
    }
    return block;
}

static void remember(struct block block)
{
    static uint64_t last_id;
    block.id = ++last_id;
    block.next = blocks;
    blocks = memcpy(malloc(sizeof(block)), &block, sizeof(block));
}

/* Takes over the file. */
static int map(char **start, size_t nbytes, enum kind kind, int file)
{
    char *bytes = mmap(NULL, nbytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED) {
        close(file);
        return OUT_OF_MEMORY;
    }
    *start = kind == MANAGED ? bytes : mmap(NULL, nbytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    remember((struct block){*start, bytes, nbytes, kind, file});
    return SUCCESS;
}

static int allocate(char **start, size_t nbytes, enum kind kind)
{
    LOCK_UNTIL_RETURN();
    if (!depth || !nbytes || nbytes > DEVICE_BYTES) {
        return !depth ? INVALID_CONTEXT : !nbytes ? INVALID_VALUE : OUT_OF_MEMORY;
    }
    int file = memfd_create("stand-in GPU", MFD_CLOEXEC);
    return ftruncate(file, nbytes) ? OUT_OF_MEMORY : map(start, nbytes, kind, file);
}

static bool forget(char *start, enum kind kind)
{
    LOCK_UNTIL_RETURN();
    struct block **link = &blocks;
    while (*link && ((*link)->start != start || (*link)->kind != kind)) {
        link = &(*link)->next;
    }
    struct block *block = *link;
    if (!block) {
        return false;
    }
    *link = block->next;
    finish_all_copies();
    if (kind != PINNED) {
        munmap(block->bytes, block->nbytes);
        close(block->file);
    }
    if (block->start != block->bytes) {
        munmap(block->start, block->nbytes);
    }
    free(block);
    return true;
}

int cuMemAlloc_v2(char **start, size_t nbytes)
{
    return allocate(start, nbytes, DEVICE);
}

int cuMemAllocManaged(char **start, size_t nbytes, unsigned flags)
{
    return allocate(start, nbytes, MANAGED);
}

int cuMemFree_v2(char *start)
{
    return forget(start, DEVICE) || forget(start, MANAGED) ? SUCCESS : INVALID_VALUE;
}

int cuMemHostRegister_v2(char *start, size_t nbytes, unsigned flags)
{
    LOCK_UNTIL_RETURN();
    if (!depth || overlapping(start, nbytes)) {
        return depth ? ALREADY_REGISTERED : INVALID_CONTEXT;
    }
    remember((struct block){start, start, nbytes, PINNED});
    return SUCCESS;
}

int cuMemHostUnregister(char *start)
{
    return forget(start, PINNED) ? SUCCESS : NOT_REGISTERED;
}

int cuMemGetAddressRange_v2(char **start, size_t *nbytes, char *address)
{
    LOCK_UNTIL_RETURN();
    struct block *block = overlapping(address, 1);
    if (!depth || !block) {
        return depth ? NOT_FOUND : INVALID_CONTEXT;
    }
    *start = block->start;
    *nbytes = block->nbytes;
    return SUCCESS;
}

static int describe(const struct block *block, int attribute, void *value)
{
    enum { CONTEXT = 1, TYPE, ID = 7, IS_MANAGED, ORDINAL, HAS_IPC, HANDLE_TYPES = 14, POOL = 17 };
    enum { TYPE_HOST = 1, TYPE_DEVICE, NO_DEVICE = -2 };
    switch (attribute) {
    case CONTEXT:
        *(void **)value = block ? &primary_users : NULL;
        return SUCCESS;
    case TYPE:
        *(int *)value = !block ? 0 : block->kind == PINNED ? TYPE_HOST : TYPE_DEVICE;
        return SUCCESS;
    case ID:
        *(uint64_t *)value = block ? block->id : 0;
        return SUCCESS;
    case IS_MANAGED:
        *(int *)value = block && block->kind == MANAGED;
        return SUCCESS;
    case ORDINAL:
        *(int *)value = block ? 0 : NO_DEVICE;
        return SUCCESS;
    case HAS_IPC:
        *(int *)value = block && block->kind == DEVICE;
        return SUCCESS;
    case HANDLE_TYPES:
    case POOL:
        *(uint64_t *)value = 0;
        return SUCCESS;
    }
    return NOT_SUPPORTED;
}

int cuPointerGetAttribute(void *value, int attribute, char *address)
{
    LOCK_UNTIL_RETURN();
    struct block *block = overlapping(address, 1);
    return block ? describe(block, attribute, value) : INVALID_VALUE;
}

/* Unlike the call for one attribute, this answers for memory that CUDA does not know. */
int cuPointerGetAttributes(unsigned count, int *attributes, void **values, char *address)
{
    LOCK_UNTIL_RETURN();
    int result = SUCCESS;
    for (unsigned i = 0; i < count && !result; i++) {
        result = describe(overlapping(address, 1), attributes[i], values[i]);
    }
    return result;
}

int cuPointerSetAttribute(const void *value, int attribute, char *address)
{
    LOCK_UNTIL_RETURN();
    return overlapping(address, 1) ? SUCCESS : INVALID_VALUE;
}

int cuMemRangeGetAttribute(int *preferred_device, size_t size, int attribute, char *start, size_t nbytes)
{
    *preferred_device = -2;
    return SUCCESS;
}

int cuIpcGetMemHandle(struct ipc_handle *handle, char *address)
{
    LOCK_UNTIL_RETURN();
    struct block *block = overlapping(address, 1);
    if (!block || block->kind != DEVICE) {
        return INVALID_VALUE;
    }
    *handle = (struct ipc_handle){getpid(), block->file, block->nbytes, block->id};
    return SUCCESS;
}

int cuIpcOpenMemHandle_v2(char **start, struct ipc_handle handle, unsigned flags)
{
    LOCK_UNTIL_RETURN();
    if (!depth || handle.owner == getpid()) {
        return INVALID_CONTEXT;
    }
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle.owner, handle.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    return file < 0 ? INVALID_HANDLE : map(start, handle.nbytes, IMPORTED, file);
}

int cuIpcCloseMemHandle(char *start)
{
    return forget(start, IMPORTED) ? SUCCESS : INVALID_VALUE;
}

/* Streams and events. A stream is only a name; the copies of all wait in one list, oldest first. */

static struct copy {
    char *to;
    const char *from;
    size_t nbytes;
    void *stream;
    uint64_t number;
    struct copy *next;
} *copies, **copies_end = &copies;
static uint64_t last_copy;

struct event {
    void *stream;
    uint64_t last_copy;
    int queries_left;
};

static void finish_copies(void *stream, uint64_t last)
{
    LOCK_UNTIL_RETURN();
    struct copy **link = &copies, *copy;
    while ((copy = *link) && copy->number <= last) {
        if (copy->stream != stream) {
            link = &copy->next;
            continue;
        }
        memmove(copy->to, copy->from, copy->nbytes);
        if (!(*link = copy->next)) {
            copies_end = link;
        }
        free(copy);
    }
}

static void finish_all_copies(void)
{
    while (copies) {
        finish_copies(copies->stream, last_copy);
    }
}

/* NULL for a range that runs off the end of its allocation. */
static char *data_of(char *start, size_t nbytes)
{
    struct block *block = overlapping(start, 1);
    if (!block) {
        return start;
    }
    return start + nbytes <= block->start + block->nbytes ? block->bytes + (start - block->start) : NULL;
}

int cuMemcpyAsync(char *to, char *from, size_t nbytes, void *stream)
{
    LOCK_UNTIL_RETURN();
    struct copy copy = {data_of(to, nbytes), data_of(from, nbytes), nbytes, stream, ++last_copy};
    if (!copy.to || !copy.from) {
        return INVALID_VALUE;
    }
    *copies_end = memcpy(malloc(sizeof(copy)), &copy, sizeof(copy));
    copies_end = &(*copies_end)->next;
    return SUCCESS;
}

int cuMemcpyDtoDAsync_v2(char *to, char *from, size_t nbytes, void *stream)
{
    LOCK_UNTIL_RETURN();
    bool known = overlapping(to, 1) && overlapping(from, 1);
    return known ? cuMemcpyAsync(to, from, nbytes, stream) : INVALID_VALUE;
}

int cuStreamSynchronize(void *stream)
{
    finish_copies(stream, UINT64_MAX);
    return SUCCESS;
}

int cuMemcpy(char *to, char *from, size_t nbytes)
{
    return cuMemcpyAsync(to, from, nbytes, NULL) ?: cuStreamSynchronize(NULL);
}

int cuMemcpyHtoD_v2(char *to, char *from, size_t nbytes) __attribute__((alias("cuMemcpy")));

int cuStreamCreate(void **stream, unsigned flags)
{
    *stream = depth ? malloc(1) : NULL;
    return depth ? SUCCESS : INVALID_CONTEXT;
}

int cuStreamDestroy_v2(void *stream)
{
    cuStreamSynchronize(stream);
    free(stream);
    return SUCCESS;
}

int cuStreamAddCallback(void *stream, void (*callback)(void *, int, void *), void *arg, unsigned flags)
{
    callback(stream, cuStreamSynchronize(stream), arg);
    return SUCCESS;
}

int cuEventCreate(struct event **event, unsigned flags)
{
    *event = depth ? calloc(1, sizeof(**event)) : NULL;
    return depth ? SUCCESS : INVALID_CONTEXT;
}

int cuEventDestroy_v2(struct event *event)
{
    free(event);
    return SUCCESS;
}

int cuEventRecord(struct event *event, void *stream)
{
    LOCK_UNTIL_RETURN();
    *event = (struct event){stream, last_copy, QUERIES_UNTIL_DONE};
    return SUCCESS;
}

/* An event whose copies were waited for in another way is over, or a worker that sleeps would never wake. */
int cuEventQuery(struct event *event)
{
    LOCK_UNTIL_RETURN();
    struct copy *copy = copies;
    while (copy && copy->stream != event->stream) {
        copy = copy->next;
    }
    if (copy && copy->number <= event->last_copy && --event->queries_left > 0) {
        return NOT_READY;
    }
    finish_copies(event->stream, event->last_copy);
    return SUCCESS;
}

/* Virtual memory management, pools and fabric handles. Refused these, UCX falls back on cuMemAlloc. */

#define ABSENT(name)                                                                                         \
    int name(void)                                                                                           \
    {                                                                                                        \
        return NOT_SUPPORTED;                                                                                \
    }

ABSENT(cuCtxGetFlags)
ABSENT(cuMemAddressFree)
ABSENT(cuMemAddressReserve)
ABSENT(cuMemCreate)
ABSENT(cuMemExportToShareableHandle)
ABSENT(cuMemGetAllocationGranularity)
ABSENT(cuMemGetAllocationPropertiesFromHandle)
ABSENT(cuMemImportFromShareableHandle)
ABSENT(cuMemMap)
ABSENT(cuMemPoolDestroy)
ABSENT(cuMemPoolExportPointer)
ABSENT(cuMemPoolExportToShareableHandle)
ABSENT(cuMemPoolImportFromShareableHandle)
ABSENT(cuMemPoolImportPointer)
ABSENT(cuMemPoolSetAccess)
ABSENT(cuMemRelease)
ABSENT(cuMemRetainAllocationHandle)
ABSENT(cuMemSetAccess)
ABSENT(cuMemUnmap)
