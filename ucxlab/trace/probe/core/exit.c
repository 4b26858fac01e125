/*
 * Marks the file as closed when the process exits, and as late as it can, so that a crash or a hang on the
 * way out is not taken for a clean end. exit() runs handlers and destructors, and then flushes streams:
 * the mark is made by the flush of a stream of our own. Recording goes on until then.
 */
#include "core/probe.h"

#include <stdio.h>
#include <stdlib.h>

static FILE *last_stream;

static ssize_t on_flush(void *cookie, const char *bytes, size_t length)
{
    (void)cookie, (void)bytes;
    session_exit();
    return length;
}

/* Made ahead, since exit() may be called from a signal handler that interrupted malloc. */
void exit_watch(void)
{
    static char buffer[256];
    if (!last_stream && (last_stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = on_flush}))) {
        setvbuf(last_stream, buffer, _IOFBF, sizeof(buffer));
    }
}

static void after_destructors(int status, void *unused)
{
    (void)status, (void)unused;
    if (!last_stream || fputc_unlocked(0, last_stream) == EOF) {
        session_exit();
    }
}

/* A handler that is registered now runs after every destructor, any of which might flush all streams. */
__attribute__((destructor)) static void among_destructors(void)
{
    if (session.header && on_exit(after_destructors, NULL)) {
        after_destructors(0, NULL);
    }
}
