/* Hooks for memory domains and registrations. */
#include "hooks/objects.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DOMAINS = 1024 };

/* Searched without the lock; an entry counts while its handle is set. */
static struct domain {
    uct_md_h handle;
    bool detects_devices;
    char name[sizeof(((struct registration_record *)0)->domain)];
} domains[MAX_DOMAINS];
static int domain_count;
int device_domains;

static struct domain *domain_find(uct_md_h handle)
{
    for (int i = 0; i < domain_count; i++) {
        if (domains[i].handle == handle) {
            return &domains[i];
        }
    }
    return NULL;
}

static bool detects_devices(const struct uct_library *uct, uct_md_h handle)
{
    /* With room to spare for a UCX whose struct is longer. */
    struct {
        uct_md_attr_t attributes;
        char spare[1024];
    } query = {0};
    return uct->uct_md_query(handle, &query.attributes) == UCS_OK &&
           query.attributes.cap.detect_mem_types & ~UCS_BIT(UCS_MEMORY_TYPE_HOST);
}

bool domain_detects_devices(uct_md_h handle)
{
    const struct domain *domain = domain_find(handle);
    return domain && domain->detects_devices;
}

/* As the transport itself decides: by UCX's cache, or where that is off or cannot tell, by the driver. */
uint8_t domain_memory_type(uct_md_h handle, const void *address)
{
    const struct uct_library *uct = UCT_NEAR(*(void **)handle);
    struct roomy_memory_info found;
    ucs_status_t status = uct->ucs_memtype_cache_lookup(address, 1, &found.info);
    if (status == UCS_ERR_NO_ELEM) {
        return UCS_MEMORY_TYPE_HOST;
    }
    /* The number after these has meant "unknown" in some releases. */
    if (status == UCS_OK && found.info.type <= UCS_MEMORY_TYPE_ROCM_MANAGED) {
        return found.info.type;
    }
    status = uct->uct_md_detect_memory_type(handle, address, 1, &found.info.type);
    return status == UCS_OK ? found.info.type : UCS_MEMORY_TYPE_HOST;
}

/* Every use of UCX passes here, so this is where a second copy is noticed: no shortcut by UCT_NEAR. */
EXPORT ucs_status_t uct_md_open(uct_component_h component, const char *name, const uct_md_config_t *config,
                                uct_md_h *handle)
{
    struct uct_library *uct = uct_near(component);
    libraries_notice_caller(CALLER());
    ucs_status_t status = uct->uct_md_open(component, name, config, handle);
    if (status != UCS_OK) {
        return status;
    }
    bool detects = detects_devices(uct, *handle);
    lock();
    struct domain *domain = domain_find(NULL) ?: domain_count < MAX_DOMAINS ? &domains[domain_count++] : NULL;
    device_domains += detects;
    if (domain) {
        snprintf(domain->name, sizeof(domain->name), "%s", name);
        domain->detects_devices = detects;
        COMMIT(domain->handle, *handle);
    }
    unlock();
    return status;
}

EXPORT void uct_md_close(uct_md_h handle)
{
    lock();
    struct domain *domain = domain_find(handle);
    if (domain) {
        device_domains -= domain->detects_devices;
        domain->handle = NULL;
    }
    unlock();
    UCT_NEAR(*(void **)handle)->uct_md_close(handle);
}

/* NULL also inside another registration: the older call is built on the newer. */
static struct registration_record *registration_begin(uct_md_h handle, size_t length)
{
    struct thread *thread = recorder();
    if (!thread || thread->registering) {
        return NULL;
    }
    thread->registering = true;
    struct registration_record *record = append_open(thread, STREAM_REGISTRATION, sizeof(*record));
    struct domain *domain = domain_find(handle);
    if (domain) {
        memcpy(record->domain, domain->name, sizeof(domain->name));
    }
    record->nbytes = length;
    record->end = UNSET;
    record->status = UCS_INPROGRESS;
    record->origin = origin_of(thread, thread->frame, &record->origin_kind);
    record->start = ticks();
    COMMIT(record->kind, 1);
    return record;
}

static ucs_status_t registration_end(struct registration_record *record, ucs_status_t status)
{
    if (record) {
        record->end = since(record->start, ticks());
        COMMIT(record->status, status);
        record_close(record);
        this_thread->registering = false;
    }
    return status;
}

EXPORT ucs_status_t uct_md_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags, uct_mem_h *memh)
{
    struct uct_library *uct = UCT_NEAR(*(void **)md);
    struct registration_record *record = registration_begin(md, length);
    return registration_end(record, uct->uct_md_mem_reg(md, address, length, flags, memh));
}

EXPORT ucs_status_t uct_md_mem_reg_v2(uct_md_h md, void *address, size_t length, const void *params,
                                      uct_mem_h *memh)
{
    struct uct_library *uct = UCT_NEAR(*(void **)md);
    struct registration_record *record = registration_begin(md, length);
    return registration_end(record, uct->uct_md_mem_reg_v2(md, address, length, params, memh));
}
