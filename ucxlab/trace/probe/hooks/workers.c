/* Hooks that follow UCP contexts and workers. */
#include "hooks/objects.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CONFIGS = 64 };

struct context {
    struct context *next;
    ucp_context_h handle;
    struct ucp_library *ucp;
    char *config;
    struct worker_record facts;
};

struct worker *workers;
bool threads_share_workers;

static struct context *contexts;
static uint16_t worker_ids;
static uint64_t noted_configs[MAX_CONFIGS];

/* The effective settings, a NAME=value line each. */
static char *print_config(struct ucp_library *ucp, const ucp_config_t *config)
{
    ucp_config_t *defaults = NULL;
    if (!config && ucp->ucp_config_read(NULL, NULL, &defaults) != UCS_OK) {
        return NULL;
    }
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (stream) {
        ucp->ucp_config_print(config ?: defaults, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
        fclose(stream);
    }
    if (defaults) {
        ucp->ucp_config_release(defaults);
    }
    return text;
}

static uint64_t segment_bytes(const char *config)
{
    static const char NAME[] = "UCX_RKEY_PTR_SEG_SIZE=", UNITS[] = "KMGTPE";
    const char *line = config ? strstr(config, NAME) : NULL;
    if (!line) {
        return 0;
    }
    char *unit;
    const char *value = line + strlen(NAME);
    uint64_t number = strtoull(value, &unit, 10);
    if (unit == value) {
        return UINT64_MAX; /* "inf" or "auto" */
    }
    const char *scale = *unit ? strchr(UNITS, *unit) : NULL;
    return scale ? number << 10 * (scale - UNITS + 1) : number;
}

/* Once per distinct text, so that a program that makes contexts in a loop does not grow the file. */
static void note_config(const char *config)
{
    uint64_t hash = config && session.header ? hash_bytes(config, strlen(config)) : 0;
    for (int i = 0; hash && i < MAX_CONFIGS && noted_configs[i] != hash; i++) {
        if (!noted_configs[i]) {
            noted_configs[i] = hash;
            session_note(TEXT_CONFIG, config, strlen(config));
            break;
        }
    }
}

static void worker_publish(struct worker *worker)
{
    worker->record = NULL;
    worker->facts.id = session.header && session.header->level == LEVEL_EVENTS ? next_id(&worker_ids) : 0;
    worker->last_poll = ticks();
    PUBLISH(worker, STREAM_WORKER);
}

void worker_add_flags(struct worker *worker, enum object_flag flags)
{
    lock();
    worker->facts.flags |= flags;
    if (worker->record) {
        worker->record->flags = worker->facts.flags;
    }
    unlock();
}

bool worker_has_unexpected(const struct worker *worker, ucp_tag_t tag, ucp_tag_t mask)
{
    ucp_tag_recv_info_t info;
    return worker->handle && worker->ucp->ucp_tag_probe_nb(worker->handle, tag, mask, 0, &info);
}

void worker_look_for_backlog(struct worker *worker)
{
    if (worker_has_unexpected(worker, 0, 0)) {
        worker_add_flags(worker, OBJECT_BACKLOG);
    }
    worker->backlog_unknown = false;
}

void objects_publish(void)
{
    memset(noted_configs, 0, sizeof(noted_configs));
    worker_ids = 0;
    for (struct context *context = contexts; context; context = context->next) {
        note_config(context->config);
    }
    for (struct worker *worker = workers; worker; worker = worker->next) {
        if (worker->in_use) {
            worker->facts.flags = (worker->facts.flags & ~OBJECT_BACKLOG) | OBJECT_EARLIER;
            worker->backlog_unknown = true;
            worker_publish(worker);
        }
    }
    ifaces_publish();
    endpoints_publish();
}

EXPORT ucs_status_t ucp_init_version(unsigned major, unsigned minor, const ucp_params_t *params,
                                     const ucp_config_t *config, ucp_context_h *handle)
{
    struct ucp_library *ucp = ucp_near(CALLER());
    ucs_status_t status = ucp->ucp_init_version(major, minor, params, config, handle);
    struct context *context = status == UCS_OK ? calloc(1, sizeof(*context)) : NULL;
    if (!context) {
        return status;
    }
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    ucp->ucp_context_query(*handle, &attributes);
    context->handle = *handle;
    context->ucp = ucp;
    context->config = print_config(ucp, config);
    context->facts.request_bytes = ucp->request_bytes = attributes.request_size;
    context->facts.segment_bytes = segment_bytes(context->config);
    if (params->field_mask & UCP_PARAM_FIELD_TAG_SENDER_MASK) {
        context->facts.tag_sender_mask = params->tag_sender_mask;
    }
    lock();
    context->next = contexts;
    contexts = context;
    note_config(context->config);
    unlock();
    return status;
}

static struct context **context_link(ucp_context_h handle)
{
    struct context **link = &contexts;
    while (*link && (*link)->handle != handle) {
        link = &(*link)->next;
    }
    return link;
}

struct ucp_library *ucp_of_context(ucp_context_h handle, const void *caller)
{
    lock();
    struct context *context = *context_link(handle);
    unlock();
    return context ? context->ucp : ucp_near(caller);
}

EXPORT void ucp_cleanup(ucp_context_h handle)
{
    lock();
    struct context **link = context_link(handle), *context = *link;
    if (context) {
        *link = context->next;
    }
    unlock();
    (context ? context->ucp : ucp_near(CALLER()))->ucp_cleanup(handle);
    if (context) {
        free(context->config);
        free(context);
    }
}

static struct worker *worker_new(const struct context *context, const ucp_worker_params_t *params)
{
    struct worker *worker = workers;
    while (worker && worker->in_use) {
        worker = worker->next;
    }
    bool fresh = !worker;
    if (fresh && !(worker = calloc(1, sizeof(*worker)))) {
        return NULL;
    }
    worker->in_use = true;
    worker->armed = worker->backlog_unknown = false;
    worker->copy_segment = NULL;
    worker->ucp = context->ucp;
    worker->facts = context->facts;
    ucs_thread_mode_t mode = params->field_mask & UCP_WORKER_PARAM_FIELD_THREAD_MODE ? params->thread_mode
                                                                                     : UCS_THREAD_MODE_SINGLE;
    threads_share_workers |= mode != UCS_THREAD_MODE_SINGLE;
    if (mode == UCS_THREAD_MODE_MULTI) {
        worker->facts.flags = OBJECT_SHARED;
    }
    worker_publish(worker);
    if (fresh) {
        worker->next = workers;
        COMMIT(workers, worker);
    }
    return worker;
}

static void worker_retire(struct worker *worker)
{
    lock();
    for (struct am_handler *handler; (handler = worker->am_handlers); free(handler)) {
        worker->am_handlers = handler->next;
    }
    worker->handle = NULL;
    worker->in_use = false;
    unlock();
}

EXPORT ucs_status_t ucp_worker_create(ucp_context_h context_handle, const ucp_worker_params_t *params,
                                      ucp_worker_h *handle)
{
    session_start_if_asked();
    struct thread *thread = thread_get();
    lock();
    struct context *context = *context_link(context_handle);
    struct worker *worker = context && thread ? worker_new(context, params) : NULL;
    unlock();
    struct ucp_library *ucp = context ? context->ucp : ucp_near(CALLER());
    if (!worker) {
        return ucp->ucp_worker_create(context_handle, params, handle);
    }
    thread->opening_worker = worker;
    ucs_status_t status = ucp->ucp_worker_create(context_handle, params, handle);
    thread->opening_worker = NULL;
    if (status == UCS_OK) {
        /* Another thread may have destroyed a worker at this address, and not yet retired it. */
        lock();
        struct worker *stale = worker_find(*handle);
        if (stale) {
            stale->handle = NULL;
        }
        COMMIT(worker->handle, *handle);
        unlock();
    } else {
        worker_retire(worker);
    }
    return status;
}

EXPORT void ucp_worker_destroy(ucp_worker_h handle)
{
    struct worker *worker = worker_find(handle);
    UCP_OF_WORKER(handle)->ucp_worker_destroy(handle);
    if (worker) {
        worker_retire(worker);
    }
}
