/*
 * A module for UCX 1.22's plugin path, with transports that behave as those of hardware that we lack.
 * The real libuct and libucp run on them. UCX installs no header for the layouts below.
 */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/config/parser.h>
#include <uct/api/uct.h>

struct device {
    char name[UCT_DEVICE_NAME_MAX];
    uct_device_type_t type;
    ucs_sys_device_t place;
};

struct transport {
    char name[UCT_TL_NAME_MAX];
    ucs_status_t (*devices)(uct_md_h, struct device **, unsigned *);
    ucs_status_t (*open)(uct_md_h, uct_worker_h, const uct_iface_params_t *, const uct_iface_config_t *,
                         uct_iface_h *);
    ucs_config_global_list_entry_t config;
    ucs_list_link_t link;
};

struct internal_ops {
    void *query, *estimate, *refresh, *ep_query, *invalidate, *connect, *is_reachable, *is_connected,
        *more[2];
};

struct base_iface {
    uct_iface_t public;
    struct internal_ops *internal;
    void *md, *worker;
    struct {
        uct_am_callback_t call;
        void *arg;
        uint32_t flags;
    } handlers[UCT_AM_ID_MAX];
};

/* The settings of `self`, which every interface here is built on, then our own. */
struct config {
    char inherited[1024];
    int tag_matching, async_zcopy;
};

/* Every interface starts with this. None is ever freed, so a peer may outlive it. */
struct port {
    struct base_iface *iface;
    struct internal_ops internal;
    void (*close_base)(uct_iface_h);
    bool closed;
};

/* Opens `self` for the fields that UCT expects behind an interface, then gives it `ops`. */
void *port_open(size_t size, const uct_iface_ops_t *ops, uct_md_h md, uct_worker_h worker,
                const uct_iface_params_t *params, const uct_iface_config_t *config, uct_iface_h *iface);
void *port_of(uct_iface_h iface);
ucs_status_t one_device(const char *name, uct_device_type_t type, struct device **devices, unsigned *count);

/* The domain of `on_gpu` transports allocates ROCm memory; the other needs local memory registered. */
void transport_add(struct transport *transport, bool on_gpu, const char *prefix, ucs_config_field_t own);
bool is_on_gpu(const void *address);

/* Whether the test asked, through DOUBLE_FAULT, for a device that is broken in this way. */
bool broken(const char *how);
void complete(uct_completion_t *completion, ucs_status_t status);
ucs_status_t succeed();
int yes();
