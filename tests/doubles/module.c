/* The components, memory domains and interfaces that the doubles' transports stand on. */
#include "module.h"

#include <sys/mman.h>
#include <ucs/memory/memtype_cache.h>

struct component {
    char name[UCT_COMPONENT_NAME_MAX];
    void *domains, *open, *open_cm, *unpack_key, *map_key, *release_key, *compare_keys;
    ucs_config_global_list_entry_t md_config, cm_config;
    ucs_list_link_t transports, link;
    uint64_t flags;
    void *init_vfs;
};

struct domain_ops {
    void *close, *query, *allocate, *free, *advise, *reg, *dereg, *query_memory, *pack, *attach, *detect,
        *element;
};

struct domain {
    struct domain_ops *ops;
    struct component *component;
};

struct domain_attributes {
    uint64_t fields, max_alloc, max_reg, flags, registers, nonblocking, cached, global, detects, allocates,
        accesses;
};

struct block {
    char *start;
    size_t length;
    struct block *next;
};

extern struct transport uct_self_tl;
extern ucs_config_field_t uct_md_config_table[];
void uct_component_register(struct component *);
void uct_tl_register(struct component *, struct transport *);
void uct_md_base_md_query(struct domain_attributes *);
void uct_base_iface_progress_enable(uct_iface_h, unsigned);
void uct_base_iface_progress_disable(uct_iface_h, unsigned);
ucs_status_t uct_md_query_single_md_resource(), uct_base_rkey_compare();

static struct component nic = {"mlx5_0"}, gpu = {"rocm_cpy"};
static struct block *gpu_blocks;

ucs_status_t succeed()
{
    return UCS_OK;
}

static ucs_status_t unsupported()
{
    return UCS_ERR_UNSUPPORTED;
}

int yes()
{
    return 1;
}

bool broken(const char *how)
{
    const char *fault = getenv("DOUBLE_FAULT");
    return fault && !strcmp(fault, how);
}

void complete(uct_completion_t *completion, ucs_status_t status)
{
    if (completion) {
        uct_completion_update_status(completion, status);
        if (--completion->count == 0) {
            completion->func(completion);
        }
    }
}

bool is_on_gpu(const void *address)
{
    struct block *block = gpu_blocks;
    while (block && (size_t)((const char *)address - block->start) >= block->length) {
        block = block->next;
    }
    return block;
}

/* The host can reach an AMD GPU's memory, and rocm_copy relies on that for small copies. */
static ucs_status_t allocate(uct_md_h md, size_t *length, void **address, ucs_memory_type_t type,
                             ucs_sys_device_t place, unsigned flags, const char *name, uct_mem_h *memh)
{
    if (type != UCS_MEMORY_TYPE_ROCM) {
        return UCS_ERR_UNSUPPORTED;
    }
    struct block *block = *memh = malloc(sizeof(*block));
    *address = mmap(NULL, *length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *block = (struct block){*address, *length, gpu_blocks};
    gpu_blocks = block;
    /* As UCX's hook on HSA's allocator does. The first lookup makes the cache. */
    ucs_memtype_cache_lookup(*address, *length, &(ucs_memory_info_t){0});
    ucs_memtype_cache_update(*address, *length, UCS_MEMORY_TYPE_UNKNOWN, UCS_SYS_DEVICE_ID_UNKNOWN, 0);
    return UCS_OK;
}

static ucs_status_t release(uct_md_h md, struct block *block)
{
    ucs_memtype_cache_remove(block->start, block->length);
    munmap(block->start, block->length);
    block->length = 0;
    return UCS_OK;
}

static ucs_status_t enrol(uct_md_h md, void *address, size_t length, const void *params, uct_mem_h *memh)
{
    *memh = address;
    return UCS_OK;
}

static ucs_status_t unpack_key(void *component, const void *key, const void *params, uct_rkey_t *rkey,
                               void **handle)
{
    *rkey = 0;
    *handle = NULL;
    return UCS_OK;
}

static ucs_status_t detect(uct_md_h md, const void *address, size_t length, ucs_memory_type_t *type)
{
    *type = UCS_MEMORY_TYPE_ROCM;
    return is_on_gpu(address) ? UCS_OK : UCS_ERR_INVALID_ADDR;
}

static ucs_status_t query_domain(struct domain *domain, struct domain_attributes *attributes)
{
    uint64_t rocm = domain->component == &gpu ? UCS_BIT(UCS_MEMORY_TYPE_ROCM) : 0;
    uct_md_base_md_query(attributes);
    attributes->flags =
        UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY | (rocm ? UCT_MD_FLAG_ALLOC : UCT_MD_FLAG_NEED_MEMH);
    attributes->registers = attributes->accesses = UCS_BIT(UCS_MEMORY_TYPE_HOST) | rocm;
    attributes->detects = attributes->allocates = rocm;
    attributes->max_alloc = rocm ? SIZE_MAX : 0;
    return UCS_OK;
}

static ucs_status_t query_memory(uct_md_h md, const void *address, size_t length,
                                 uct_md_mem_attr_t *attributes)
{
    if (attributes->field_mask & UCT_MD_MEM_ATTR_FIELD_MEM_TYPE) {
        attributes->mem_type = UCS_MEMORY_TYPE_ROCM;
    }
    attributes->sys_dev = UCS_SYS_DEVICE_ID_UNKNOWN;
    attributes->base_address = (void *)address;
    attributes->alloc_length = length;
    return is_on_gpu(address) ? UCS_OK : UCS_ERR_INVALID_ADDR;
}

static ucs_status_t open_domain(struct component *component, const char *name, const void *config,
                                struct domain **domain)
{
    static struct domain_ops ops = {free,    query_domain, allocate, release,     unsupported, enrol,
                                    succeed, query_memory, succeed,  unsupported, detect,      unsupported};
    *domain = malloc(sizeof(**domain));
    **domain = (struct domain){&ops, component};
    return UCS_OK;
}

static void component_add(struct component *component)
{
    component->domains = uct_md_query_single_md_resource;
    component->open = open_domain;
    component->open_cm = component->map_key = unsupported;
    component->unpack_key = unpack_key;
    component->release_key = component->init_vfs = succeed;
    component->compare_keys = uct_base_rkey_compare;
    component->md_config = (ucs_config_global_list_entry_t){"double", "DOUBLE_", uct_md_config_table, 1024};
    component->cm_config = (ucs_config_global_list_entry_t){"", ""};
    ucs_list_head_init(&component->transports);
    uct_component_register(component);
}

void transport_add(struct transport *transport, bool on_gpu, const char *prefix, ucs_config_field_t own)
{
    struct component *component = on_gpu ? &gpu : &nic;
    ucs_config_field_t *table = calloc(3, sizeof(*table));
    if (!component->open) {
        component_add(component);
    }
    table[0] = (ucs_config_field_t){"", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(uct_self_tl.config.table)};
    table[1] = own;
    transport->config =
        (ucs_config_global_list_entry_t){transport->name, prefix, table, sizeof(struct config)};
    uct_tl_register(component, transport);
}

ucs_status_t one_device(const char *name, uct_device_type_t type, struct device **devices, unsigned *count)
{
    *devices = malloc(sizeof(**devices));
    **devices = (struct device){.type = type, .place = UCS_SYS_DEVICE_ID_UNKNOWN};
    strcpy((*devices)->name, name);
    *count = 1;
    return UCS_OK;
}

void *port_of(uct_iface_h iface)
{
    return ucs_container_of(((struct base_iface *)iface)->internal, struct port, internal);
}

static ucs_status_t address_of(uct_iface_h iface, uct_iface_addr_t *address)
{
    void *port = port_of(iface);
    memcpy(address, &port, sizeof(port));
    return UCS_OK;
}

static void port_close(uct_iface_h iface)
{
    struct port *port = port_of(iface);
    uct_base_iface_progress_disable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    port->closed = true;
    port->close_base(iface);
}

void *port_open(size_t size, const uct_iface_ops_t *ops, uct_md_h md, uct_worker_h worker,
                const uct_iface_params_t *params, const uct_iface_config_t *config, uct_iface_h *iface)
{
    if (uct_self_tl.open(md, worker, params, config, iface) != UCS_OK) {
        abort();
    }
    struct port *port = calloc(1, size);
    port->iface = (struct base_iface *)*iface;
    port->internal = *port->iface->internal;
    port->internal.is_reachable = port->internal.is_connected = yes;
    port->iface->internal = &port->internal;
    port->close_base = (*iface)->ops.iface_close;

    uct_iface_ops_t *table = &(*iface)->ops;
    *table = *ops;
    table->iface_close = port_close;
    table->iface_get_address = address_of;
    table->iface_get_device_address = (void *)succeed;
    table->ep_fence = (void *)succeed;
    table->iface_fence = (void *)succeed;
    table->iface_progress_enable = uct_base_iface_progress_enable;
    table->iface_progress_disable = uct_base_iface_progress_disable;
    return port;
}
