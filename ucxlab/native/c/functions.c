/* Lets Python fill the table of UCX's functions by name. */
#include "core.h"

struct ucxlab_functions ucx;

#define SLOT(name) {#name, &ucx.name},

static const struct {
    const char *name;
    void *pointer;
} slots[] = {UCXLAB_FUNCTIONS(SLOT){NULL, NULL}};

const char *ucxlab_function_name(unsigned index)
{
    return slots[index].name;
}

void ucxlab_function_bind(unsigned index, uintptr_t address)
{
    memcpy(slots[index].pointer, &address, sizeof(address));
}
