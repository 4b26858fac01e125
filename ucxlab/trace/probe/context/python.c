/*
 * The calling thread's Python frames. They are read without the GIL, which mpi4py and UCXX have let go of,
 * and taking which would change the program's schedule. No other thread changes them while this one is in C.
 */
#include "context/sites.h"
#include "context/utf8.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { OLDEST_MINOR = 11, MAX_FRAMES = 256, TEXT_BYTES = 512, HASHED_BYTES = 512 };

/* Offsets in CPython's structs that are the same in all these versions. */
enum { OBJECT_TYPE = 8, OBJECT_SIZE = 16, BYTES_DATA = 32, TEXT_STATE = 32, TEXT_IS_ASCII = 0x60 };
enum { FRAME_INSTRUCTION = 56, OWNED_BY_C = 3, CODE_FILE = 112, CODE_NAME = 128, CODE_LINES = 136 };

static const struct layout {
    int16_t thread_frame, then; /* before 3.13, that leads to a struct which leads to the frame */
    int16_t frame_code, frame_caller, frame_owner;
    int16_t code_first_line, code_instructions, ascii_data;
} layouts[] = {
    {56, 8, 32, 48, 69, 72, 184, 48}, /* 3.11 */
    {56, 0, 0, 8, 70, 68, 192, 40},   /* 3.12 */
    {72, -1, 0, 8, 70, 68, 200, 40},  /* 3.13 */
    {72, -1, 0, 8, 74, 68, 208, 40},  /* 3.14 */
    {72, -1, 0, 8, 74, 68, 208, 40},  /* 3.15 */
};

/* None of these functions allocates or counts references. */
static struct {
    const struct layout *layout;
    const char *code_type;
    int (*is_running)(void);
    const char *(*this_thread)(void);
    int (*line_at)(const char *code, int offset);
    ssize_t (*length_of)(const char *text);
    uint32_t (*character_at)(const char *text, ssize_t index);
} python;

#define FIELD(type, object, offset) (*(type const *)((object) + (offset)))

static void find_python(void)
{
    const char *(*version)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
    unsigned minor;
    python.code_type = dlsym(RTLD_DEFAULT, "PyCode_Type");
    python.is_running = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    python.this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    python.line_at = dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
    python.length_of = dlsym(RTLD_DEFAULT, "PyUnicode_GetLength");
    python.character_at = dlsym(RTLD_DEFAULT, "PyUnicode_ReadChar");
    /* Builds without the GIL, and debugging ones, lay objects out differently. */
    if (version && python.line_at && sscanf(version(), "3.%u", &minor) == 1 &&
        minor - OLDEST_MINOR < sizeof(layouts) / sizeof(*layouts) && !strstr(version(), "free-threading") &&
        !dlsym(RTLD_DEFAULT, "_Py_GetRefTotal") && !dlsym(RTLD_DEFAULT, "_Py_NegativeRefcount")) {
        python.layout = &layouts[minor - OLDEST_MINOR];
    } else {
        session_note_unobserved(
            "its calls from Python have no sites, which need CPython 3.11 to 3.15 with the GIL");
    }
    dlerror();
}

INLINE uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

/* The bytes follow a header, so the last word may overlap what comes before it. */
INLINE uint64_t hash_bytes(const char *bytes, size_t length)
{
    uint64_t hash = length, word;
    for (size_t at = 0; at + 8 < length; at += 8) {
        memcpy(&word, bytes + at, 8);
        hash = (hash << 23 | hash >> 41) + word * 0xff51afd7ed558ccd;
    }
    memcpy(&word, bytes + length - 8, 8);
    return mix(hash, length < 8 ? word >> 8 >> 8 * (7 - length) : word);
}

INLINE uint64_t hash_text(const char *text)
{
    ssize_t length = FIELD(ssize_t, text, OBJECT_SIZE);
    if (LIKELY((FIELD(uint8_t, text, TEXT_STATE) & TEXT_IS_ASCII) == TEXT_IS_ASCII)) {
        return hash_bytes(text + python.layout->ascii_data, length);
    }
    uint64_t hash = 0;
    for (ssize_t i = 0; i < length; i++) {
        hash = mix(hash, python.character_at(text, i));
    }
    return hash;
}

/* By its contents: a notebook's next cell is often given the memory of its last. */
INLINE uint64_t key_of_line(const char *code, ptrdiff_t offset)
{
    const char *lines = FIELD(char *, code, CODE_LINES);
    size_t length = FIELD(size_t, lines, OBJECT_SIZE);
    uint64_t hash = (uint64_t)FIELD(int, code, python.layout->code_first_line) << 32 | (uint32_t)offset;
    hash = mix(mix(0, hash), hash_text(FIELD(char *, code, CODE_FILE)));
    hash = mix(hash, hash_text(FIELD(char *, code, CODE_NAME)));
    hash = mix(hash, hash_bytes(lines + BYTES_DATA, length < HASHED_BYTES ? length : HASHED_BYTES));
    hash = mix(hash, length < HASHED_BYTES ? 0 : (uintptr_t)code ^ length << 44);
    return KEY_OF_PYTHON | hash >> 2;
}

/* The end of a long one, which says more than its beginning. */
static void copy_text(char *out, const char *text)
{
    ssize_t length = python.length_of(text), first = length;
    for (size_t bytes = 0; first > 0 && bytes + UTF8_BYTES < TEXT_BYTES; first--) {
        bytes += put_utf8(out, python.character_at(text, first - 1)) - out;
    }
    for (ssize_t i = first; i < length; i++) {
        uint32_t character = python.character_at(text, i);
        out = put_utf8(out, character < ' ' ? ' ' : character);
    }
    *out = 0;
}

static __attribute__((noinline)) uint32_t learn_line(uint64_t key, const char *code, ptrdiff_t offset)
{
    char file[TEXT_BYTES], function[TEXT_BYTES], text[2 * TEXT_BYTES + 32];
    copy_text(file, FIELD(char *, code, CODE_FILE));
    if (is_in_bindings(file) || !strncmp(file, "<frozen ", strlen("<frozen "))) {
        return site_learn(key, IN_LIBRARY, NULL);
    }
    copy_text(function, FIELD(char *, code, CODE_NAME));
    int line = python.line_at(code, offset);
    snprintf(text, sizeof(text), "python\t%d\t%s\t%s", line < 0 ? 0 : line, function, file);
    return site_learn(key, 0, text);
}

void python_walk(struct frames *frames)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_python);
    const struct layout *layout = python.layout;
    const char *thread = layout && python.is_running() ? python.this_thread() : NULL;
    const char *frame = thread ? FIELD(char *, thread, layout->thread_frame) : NULL;
    if (frame && layout->then >= 0) {
        frame = FIELD(char *, frame, layout->then);
    }
    for (int depth = 0; frame && depth < MAX_FRAMES && frames->count < frames->wanted;
         depth++, frame = FIELD(char *, frame, layout->frame_caller)) {
        /* Since 3.14 the lowest bits are a tag. */
        const char *code = (const char *)(FIELD(uintptr_t, frame, layout->frame_code) & ~(uintptr_t)3);
        if (FIELD(char, frame, layout->frame_owner) >= OWNED_BY_C || !code ||
            FIELD(char *, code, OBJECT_TYPE) != python.code_type) {
            continue;
        }
        ptrdiff_t offset = FIELD(char *, frame, FRAME_INSTRUCTION) - (code + layout->code_instructions);
        if ((size_t)offset >= 2 * FIELD(size_t, code, OBJECT_SIZE)) {
            continue; /* it has not begun */
        }
        uint64_t key = key_of_line(code, offset);
        uint32_t meaning = site_known(key) ?: learn_line(key, code, offset);
        if (meaning != IN_LIBRARY) {
            frames->sites[frames->count++] = meaning;
        }
    }
}
