/* NVTX's ranges, as regions. Each copy of NVTX calls the library that NVTX_INJECTION64_PATH names. */
#include "context/regions.h"
#include "context/utf8.h"

#include <wchar.h>

enum { CALLBACKS_TABLE = 1, CORE_MODULE = 1, DOMAINS_MODULE = 5 };
enum { NARROW = 1, WIDE, REGISTERED };

struct attributes {
    uint16_t version, size;
    uint32_t category, color_type, color, payload_type, reserved;
    uint64_t payload;
    int32_t message_type;
    const void *message;
};

struct callbacks_table {
    size_t size;
    int (*functions_of)(int module, void ****places, unsigned *last);
};

/* A registered string is its name's number, and so is a domain. */
static uintptr_t name_of_narrow(const char *text)
{
    return region_name(text);
}

static uintptr_t name_of_wide(const wchar_t *text)
{
    char narrow[256], *end = narrow;
    while (text && *text && end + UTF8_BYTES < narrow + sizeof(narrow)) {
        end = put_utf8(end, *text++);
    }
    *end = 0;
    return region_name(narrow);
}

static uint32_t name_in(const struct attributes *attributes)
{
    int type = attributes && attributes->size >= sizeof(*attributes) ? attributes->message_type : 0;
    if (type == REGISTERED && region_name_exists((uintptr_t)attributes->message)) {
        return (uintptr_t)attributes->message;
    }
    return type == WIDE ? name_of_wide(attributes->message)
                        : region_name(type == NARROW ? attributes->message : "");
}

static int push(uintptr_t domain, uint32_t name)
{
    int level = region_count(FAMILY_OF_NVTX + domain);
    region_open(name, FAMILY_OF_NVTX + domain);
    return level;
}

/* clang-format off */
static uint64_t start_with(const struct attributes *attributes) { return region_open(name_in(attributes), BY_HANDLE); }
static uint64_t start_narrow(const char *text) { return region_open(name_of_narrow(text), BY_HANDLE); }
static uint64_t start_wide(const wchar_t *text) { return region_open(name_of_wide(text), BY_HANDLE); }
static int push_with(const struct attributes *attributes) { return push(0, name_in(attributes)); }
static int push_narrow(const char *text) { return push(0, name_of_narrow(text)); }
static int push_wide(const wchar_t *text) { return push(0, name_of_wide(text)); }
static int pop(void) { return region_pop(FAMILY_OF_NVTX); }

#define DOMAIN uintptr_t domain __attribute__((unused))
static uint64_t start_in(DOMAIN, const struct attributes *attributes) { return start_with(attributes); }
static void end_in(DOMAIN, uint64_t handle) { region_close(handle); }
static int push_in(DOMAIN, const struct attributes *attributes) { return push(domain, name_in(attributes)); }
static int pop_in(DOMAIN) { return region_pop(FAMILY_OF_NVTX + domain); }
static uintptr_t register_narrow(DOMAIN, const char *text) { return name_of_narrow(text); }
static uintptr_t register_wide(DOMAIN, const wchar_t *text) { return name_of_wide(text); }

/* By NVTX's ids of callbacks. */
static void *const core[] = {
    [4] = start_with, start_narrow, start_wide, region_close, push_with, push_narrow, push_wide, pop,
};
static void *const domains[] = {
    [2] = start_in, end_in, push_in, pop_in, [10] = register_narrow, register_wide, name_of_narrow, name_of_wide,
};
/* clang-format on */

static bool attach(const struct callbacks_table *table, int module, void *const *ours, size_t count)
{
    void ***places;
    unsigned last;
    if (!table->functions_of(module, &places, &last)) {
        return false;
    }
    for (size_t id = 0; id < count && id <= last; id++) {
        if (ours[id] && places[id]) {
            *places[id] = ours[id];
        }
    }
    return true;
}

EXPORT int InitializeInjectionNvtx2(const void *(*table_of)(uint32_t id))
{
    const struct callbacks_table *table = table_of(CALLBACKS_TABLE);
    if (!table || table->size < sizeof(*table) ||
        !attach(table, CORE_MODULE, core, sizeof(core) / sizeof(*core))) {
        return 0;
    }
    attach(table, DOMAINS_MODULE, domains, sizeof(domains) / sizeof(*domains));
    return 1;
}
