/*
 * Exporting MPI's names would tell every program that asks that MPI is present. Instead, each loaded object's
 * imports of them are pointed at stubs. A stub leads on to whatever the loader chose, which may be another
 * tool.
 */
#include "context/imports.h"
#include "context/library.h"
#include "context/sites.h"

#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_IMPORTS 8192
#define TEXT_OF(number) #number
#define TEXT(number) TEXT_OF(number)
enum { STUB_BYTES = 16 };

__attribute__((used, visibility("hidden"))) struct import imports[MAX_IMPORTS];
_Static_assert(sizeof(struct import) == 56, "the stubs multiply by this");
static int import_count;
static bool overflowed;

extern char import_stubs[] __attribute__((visibility("hidden")));

/* clang-format off */
#if defined(__x86_64__)
enum { CALL_SLOT = R_X86_64_JUMP_SLOT, ADDRESS_SLOT = R_X86_64_GLOB_DAT, POINTER = R_X86_64_64 };
#define STUB "endbr64; mov $.Lindex * 56, %r11d; jmp 1f"
#define ONWARDS "lea imports(%rip), %r10; add %r10, %r11; movq %r11, %xmm1; jmp *(%r11)"
#elif defined(__aarch64__)
enum { CALL_SLOT = R_AARCH64_JUMP_SLOT, ADDRESS_SLOT = R_AARCH64_GLOB_DAT, POINTER = R_AARCH64_ABS64 };
#define STUB "hint 34; mov x16, .Lindex; b 1f"
#define ONWARDS "adrp x17, imports; add x17, x17, :lo12:imports; mov x9, 56; madd x16, x16, x9, x17;" \
                "fmov d1, x16; ldr x17, [x16]; br x17"
#else
enum { CALL_SLOT = -1, ADDRESS_SLOT = -1, POINTER = -1 };
#define STUB ""
#define ONWARDS ""
#endif

__asm__(".pushsection .text; .balign 16; .globl import_stubs; .hidden import_stubs; import_stubs:\n"
        ".cfi_startproc; .set .Lindex, 0\n"
        ".rept " TEXT(MAX_IMPORTS) "\n" STUB "\n.balign 16; .set .Lindex, .Lindex + 1\n.endr\n"
        "1: " ONWARDS "\n.cfi_endproc; .popsection");
/* clang-format on */

struct object {
    const struct dl_phdr_info *info;
    const Elf64_Sym *symbols;
    const char *strings;
    size_t string_bytes;
    int layered; /* -1 until it is asked */
};

static const Elf64_Phdr *segment_at(const struct dl_phdr_info *info, unsigned type, uintptr_t address)
{
    for (const Elf64_Phdr *each = info->dlpi_phdr; each < info->dlpi_phdr + info->dlpi_phnum; each++) {
        if (each->p_type == type && address - info->dlpi_addr - each->p_vaddr < each->p_memsz) {
            return each;
        }
    }
    return NULL;
}

static void store(const struct dl_phdr_info *info, void **slot, void *value)
{
    uintptr_t page_bytes = getauxval(AT_PAGESZ), page = (uintptr_t)slot & -page_bytes;
    /* The loader leaves the last page writable, unless the sealed part fills it. */
    bool sealed = segment_at(info, PT_GNU_RELRO, page + page_bytes - 1);
    if (sealed && mprotect((void *)page, page_bytes, PROT_READ | PROT_WRITE)) {
        overflowed = true;
        return;
    }
    COMMIT(*slot, value);
    if (sealed) {
        mprotect((void *)page, page_bytes, PROT_READ);
    }
}

/* Imports of one function share a stub, so that pointers to it still compare equal. */
static void *stub_for(struct import wanted)
{
    int i = wanted.real ? 0 : import_count;
    while (i < import_count &&
           (imports[i].real != wanted.real || imports[i].function != wanted.function ||
            imports[i].spelling != wanted.spelling || imports[i].layered != wanted.layered)) {
        i++;
    }
    if (i == MAX_IMPORTS) {
        overflowed = true;
        return NULL;
    }
    if (i == import_count) {
        wanted.wrapper = wanted.spelling & FORTRAN               ? (void *)wrap_fortran
                         : wanted.function->flags & RETURNS_REAL ? (void *)wrap_call_for_real
                                                                 : (void *)wrap_call;
        imports[import_count++] = wanted;
    }
    return import_stubs + i * STUB_BYTES;
}

static void redirect(struct object *object, const Elf64_Rela *relocation)
{
    const struct dl_phdr_info *info = object->info;
    int type = ELF64_R_TYPE(relocation->r_info);
    const Elf64_Sym *symbol = &object->symbols[ELF64_R_SYM(relocation->r_info)];
    /* An object that defines a function is MPI or a tool, and its calls of it are not the program's. */
    if ((type != CALL_SLOT && type != ADDRESS_SLOT && type != POINTER) || symbol->st_shndx != SHN_UNDEF ||
        relocation->r_addend || relocation->r_offset % sizeof(void *)) {
        return;
    }
    struct import import = {.symbol = object->strings + symbol->st_name,
                            .slot = (void **)(info->dlpi_addr + relocation->r_offset)};
    if (!(import.function = function_named(import.symbol, &import.spelling))) {
        return;
    }
    const Elf64_Phdr *home = segment_at(info, PT_LOAD, (uintptr_t)import.slot);
    char *target = *import.slot;
    if (!home || !(home->p_flags & PF_W) || !target ||
        (uintptr_t)target - (uintptr_t)import_stubs < MAX_IMPORTS * STUB_BYTES) {
        return;
    }
    if (object->layered < 0) {
        object->layered = !!memmem(object->strings, object->string_bytes, "PMPI_", strlen("PMPI_"));
    }
    import.layered = object->layered;
    import.real = type == CALL_SLOT && segment_at(info, PT_LOAD, (uintptr_t)target) ? NULL : target;
    void *stub = stub_for(import);
    if (stub) {
        store(info, import.slot, stub);
    }
}

/* Open MPI's components and its OpenSHMEM call MPI for their own ends. */
static bool is_part_of_mpi(const char *path)
{
    static const char *const prefixes[] = {"mca_", "libmca_", "liboshmem.", "libmpi."};
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes); i++) {
        if (!strncmp(name, prefixes[i], strlen(prefixes[i]))) {
            return true;
        }
    }
    return false;
}

static void redirect_all(const struct dl_phdr_info *info)
{
    uintptr_t values[DT_NUM] = {0}, relative = 0;
    for (const Elf64_Phdr *each = info->dlpi_phdr; each < info->dlpi_phdr + info->dlpi_phnum; each++) {
        const Elf64_Dyn *entry =
            each->p_type == PT_DYNAMIC ? (void *)(info->dlpi_addr + each->p_vaddr) : NULL;
        for (; entry && entry->d_tag; entry++) {
            if (entry->d_tag > 0 && entry->d_tag < DT_NUM) {
                values[entry->d_tag] = entry->d_un.d_val;
            } else if (entry->d_tag == DT_RELACOUNT) {
                relative = entry->d_un.d_val;
            }
        }
    }
    /* The loader adds the object's address to these only where they are writable. */
    uintptr_t base = segment_at(info, PT_LOAD, values[DT_SYMTAB]) ? 0 : info->dlpi_addr;
    struct object object = {info, (void *)(base + values[DT_SYMTAB]), (void *)(base + values[DT_STRTAB]),
                            values[DT_STRSZ], -1};
    for (size_t i = relative; i < values[DT_RELASZ] / sizeof(Elf64_Rela); i++) {
        redirect(&object, (Elf64_Rela *)(base + values[DT_RELA]) + i);
    }
    for (size_t i = 0; values[DT_PLTREL] == DT_RELA && i < values[DT_PLTRELSZ] / sizeof(Elf64_Rela); i++) {
        redirect(&object, (Elf64_Rela *)(base + values[DT_JMPREL]) + i);
    }
}

/* New objects are last in the loader's list, whose lock is held here. `left` counts down to its end. */
struct walk {
    unsigned long long loads, fresh, left;
};

static unsigned long long loads_seen;

static int count_object(struct dl_phdr_info *info, size_t size, void *data)
{
    struct walk *walk = data;
    (void)size;
    walk->loads = info->dlpi_adds;
    walk->fresh = walk->loads - loads_seen;
    walk->left++;
    return !walk->fresh;
}

static int visit_object(struct dl_phdr_info *info, size_t size, void *data)
{
    struct walk *walk = data;
    (void)size;
    loads_seen = walk->loads;
    if (walk->left && walk->left-- <= walk->fresh) {
        module_loaded(info);
        if (!is_part_of_mpi(info->dlpi_name)) {
            redirect_all(info);
        }
    }
    return 0;
}

__attribute__((constructor)) static void redirect_new_objects(void)
{
    int saved_errno = errno;
    struct walk walk = {0};
    dl_iterate_phdr(count_object, &walk);
    if (walk.fresh) {
        dl_iterate_phdr(visit_object, &walk);
    }
    if (overflowed) {
        session_note_unobserved("some of the program's MPI calls could not be caught");
    }
    errno = saved_errno;
}

/*
 * gprof's hook, which each object calls if it exists, once it is relocated and before its constructors run.
 * Wrapping dlopen instead would make the probe its caller, and so change where libraries are looked for.
 */
EXPORT void __gmon_start__(void)
{
#ifdef __SANITIZE_ADDRESS__
    /* This comes before the probe's own constructors, one of which starts the sanitizer. */
    extern void __asan_init(void);
    __asan_init();
#endif
    redirect_new_objects();
}

/* Not under the probe's lock, which a thread that is loading a library may want. */
void import_settle(struct import *import, const void *caller)
{
    int saved_errno = errno;
    void *real = import->real ?: definition_for(import->slot, import->symbol);
    if (!real) {
        fprintf(stderr, "%s: symbol lookup error: undefined symbol: %s\n", program_invocation_name,
                import->symbol);
        _exit(127);
    }
    COMMIT(import->real, real);
    COMMIT(import->library, library_behind(real, caller, import->function->flags & SHMEM));
    if (import->library) {
        session_start_if_asked();
    }
    COMMIT(import->ready, true);
    COMMIT(import->wrapper, quickest_wrapper(import));
    errno = saved_errno;
}
