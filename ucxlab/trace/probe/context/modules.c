/* The executable and its libraries: which of them are the program's own, and how each is known again later.
 */
#include "context/sites.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))

enum { MAX_MODULES = 512, MAX_ID_BYTES = 64, ENTRY_CODE_BYTES = 64 };

/* clang-format off */
static const char *const libraries[] = {
    "libuc[cmpst][-._]*", "libucxx*", "libnixl*", "libplugin_UCX*", "libucxlab_probe*",
    "libmpi[-.]*", "libmpi_abi*", "libmpi_cxx*", "libmpi_mpifh*", "libmpi_usempi*", "libmpich*", "libmpicxx*",
    "libmpifort*", "mca_*", "libmca_*", "libopen-pal*", "libopen-rte*", "liboshmem*", "libpmix*", "libhcoll*",
    "ld-*", "libc[-.]*", "libpthread[-.]*", "libstdc++*", "libc++*", "libffi*", "libgomp*", "libomp*", "libasan*",
};
static const char *const interpreters[] = {
    "python", "python[0-9]*", "libpython*", "_ctypes.*", "_cffi_backend.*",
};
static const char *const bindings[] = {
    "/ucxlab/native/", "/ucxlab/ucp/", "/ucxlab/uct/", "/mpi4py/", "/ucxx/", "/nixl/", "/nixl_cu12/", "/nixl_cu13/",
};
/* clang-format on */

struct span {
    uintptr_t start, end;
};

struct module {
    uintptr_t address; /* that is looked for */
    bool readable;
    struct span span;
    uintptr_t bias;
    const char *name;
    char build_id[2 * MAX_ID_BYTES + 1];
};

/* Those that were written to this recording, by their numbers. */
static struct span noted[MAX_MODULES];
static unsigned noted_count;

void modules_begin(void)
{
    noted_count = 0;
}

static struct span span_of(const struct dl_phdr_info *info)
{
    struct span span = {UINTPTR_MAX, 0};
    for (const Elf64_Phdr *each = info->dlpi_phdr; each < info->dlpi_phdr + info->dlpi_phnum; each++) {
        uintptr_t start = info->dlpi_addr + each->p_vaddr, end = start + each->p_memsz;
        if (each->p_type == PT_LOAD) {
            span = (struct span){start < span.start ? start : span.start, end > span.end ? end : span.end};
        }
    }
    return span;
}

void module_loaded(const struct dl_phdr_info *info)
{
    if (level() < LEVEL_PROFILE) {
        return;
    }
    struct span span = span_of(info);
    lock();
    for (unsigned i = 0; i < noted_count; i++) {
        if (noted[i].start < span.end && span.start < noted[i].end) {
            noted[i] = (struct span){0};
        }
    }
    sites_forget(span.start, span.end);
    unlock();
}

static void read_build_id(const struct dl_phdr_info *info, const Elf64_Phdr *notes, char *text)
{
    const char *start = (const char *)(info->dlpi_addr + notes->p_vaddr);
    size_t slack = notes->p_align == 8 ? 7 : 3;
    for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= notes->p_memsz;) {
        const Elf64_Nhdr *note = (const Elf64_Nhdr *)(start + at);
        size_t id = (at + sizeof(*note) + note->n_namesz + slack) & ~slack;
        if (id + note->n_descsz <= notes->p_memsz && note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
            !memcmp(note + 1, "GNU", 4) && note->n_descsz <= MAX_ID_BYTES) {
            for (size_t i = 0; i < note->n_descsz; i++) {
                sprintf(text + 2 * i, "%02x", (uint8_t)start[id + i]);
            }
        }
        at = (id + note->n_descsz + slack) & ~slack;
    }
}

static int find_module(struct dl_phdr_info *info, size_t size, void *data)
{
    struct module *module = data;
    (void)size;
    module->span = span_of(info);
    if (module->address < module->span.start || module->address >= module->span.end) {
        return 0;
    }
    module->bias = info->dlpi_addr;
    module->name = info->dlpi_name;
    for (const Elf64_Phdr *each = info->dlpi_phdr; each < info->dlpi_phdr + info->dlpi_phnum; each++) {
        if (each->p_type == PT_NOTE) {
            read_build_id(info, each, module->build_id);
        } else if (each->p_type == PT_LOAD && each->p_flags & PF_R) {
            module->readable |= module->address - info->dlpi_addr - each->p_vaddr < each->p_memsz;
        }
    }
    return 1;
}

/* The kernel's path is absolute, which the loader's need not be, and says if the file has been replaced. */
static char *mapped_path(uintptr_t address, bool *replaced)
{
    static const char mark[] = " (deleted)";
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL, *path = NULL;
    for (size_t room = 0; maps && !path && getline(&line, &room, maps) > 0;) {
        uintptr_t start, end;
        char *slash = strchr(line, '/');
        if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR, &start, &end) == 2 && address - start < end - start &&
            slash) {
            size_t length = strcspn(slash, "\n"), marked = strlen(mark);
            *replaced = length > marked && !memcmp(slash + length - marked, mark, marked);
            path = strndup(slash, *replaced ? length - marked : length);
        }
    }
    free(line);
    if (maps) {
        fclose(maps);
    }
    return path;
}

static bool matches(const char *path, const char *const *patterns, size_t count)
{
    while (count && fnmatch(patterns[count - 1], basename(path), 0)) {
        count--;
    }
    return count;
}

/* A checkout, or a user's folder, may have such a name too, but it is not a package. */
bool is_in_bindings(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(bindings); i++) {
        for (const char *at = path; (at = strstr(at, bindings[i])); at++) {
            char *marker;
            if (asprintf(&marker, "%.*s%s__init__.py", (int)(at - path), path, bindings[i]) > 0) {
                bool is_package = !access(marker, F_OK);
                free(marker);
                if (is_package) {
                    return true;
                }
            }
        }
    }
    return false;
}

static int number_of(const struct module *module)
{
    int number = noted_count - 1;
    while (number >= 0 && noted[number].start != module->span.start) {
        number--;
    }
    return number;
}

/* Without a build id, a file is known by its size and time. */
static int note_module(const struct module *module, const char *path, bool replaced)
{
    struct stat file;
    char stamp[64] = "", *line;
    if (!*module->build_id && !replaced && !stat(path, &file)) {
        snprintf(stamp, sizeof(stamp), "%jd:%jd%09ld", (intmax_t)file.st_size, (intmax_t)file.st_mtim.tv_sec,
                 file.st_mtim.tv_nsec);
    }
    int length = noted_count < MAX_MODULES
                     ? asprintf(&line, "%u\t%s%s\t%" PRIxPTR "\t%s", noted_count, module->build_id, stamp,
                                module->span.start - module->bias, path)
                     : -1;
    if (length < 0) {
        return -1;
    }
    session_note(TEXT_MODULE, line, length);
    free(line);
    noted[noted_count] = module->span;
    return noted_count++;
}

static bool find_programs(struct module *module)
{
    return dl_iterate_phdr(find_module, module) &&
           module->address - getauxval(AT_ENTRY) >= ENTRY_CODE_BYTES &&
           !matches(module->name, libraries, COUNT_OF(libraries)) &&
           (uintptr_t)find_module - module->span.start >= module->span.end - module->span.start;
}

bool is_programs_code(uintptr_t address)
{
    return find_programs(&(struct module){.address = address});
}

bool module_holds(uintptr_t code, uintptr_t slot)
{
    struct module module = {.address = slot};
    return slot % sizeof(void *) == 0 && dl_iterate_phdr(find_module, &module) && module.readable &&
           code - module.span.start < module.span.end - module.span.start;
}

/* The loader is asked first, and not under the probe's lock, which a thread that is loading may want. */
uint32_t module_learn_site(uint64_t key, uintptr_t return_address)
{
    struct module module = {.address = return_address - 1};
    if (!find_programs(&module)) {
        return site_learn(key, IN_LIBRARY, NULL);
    }
    lock();
    uint32_t meaning = PLACE_LOST;
    int number = number_of(&module);
    if (number < 0) {
        bool replaced = false;
        char *path = mapped_path(module.address, &replaced);
        if (path && (matches(path, interpreters, COUNT_OF(interpreters)) || is_in_bindings(path))) {
            meaning = IN_PYTHON;
        } else {
            number = note_module(&module, path ?: module.name, replaced || !path);
        }
        free(path);
    }
    char text[64];
    snprintf(text, sizeof(text), "native\t%d\t%" PRIxPTR, number, module.address - module.bias);
    meaning = site_learn(key, meaning, number >= 0 ? text : NULL);
    unlock();
    return meaning;
}
