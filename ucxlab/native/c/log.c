/* Collects the text that UCX would print: its log, its settings and a context's resources. */
#include "core.h"

#include <errno.h>
#include <pthread.h>

enum { MAX_LINES = 4096 };

/* Any thread may log, also one that Python must not run on, so lines wait here until Python asks. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
    char *text;
    int level;
} lines[MAX_LINES];
static unsigned added, taken;
static int stopped, print_too;

static ucs_log_func_rc_t on_log(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                                const ucs_log_component_config_t *config, const char *format, va_list args)
{
    int kept = 0, saved_errno = errno;
    char *text;

    if (stopped || level == UCS_LOG_LEVEL_FATAL || vasprintf(&text, format, args) < 0)
        return UCS_LOG_FUNC_RC_CONTINUE;
    pthread_mutex_lock(&mutex);
    if (added - taken < MAX_LINES) {
        lines[added % MAX_LINES].text = text;
        lines[added++ % MAX_LINES].level = level;
        kept = 1;
    }
    pthread_mutex_unlock(&mutex);
    if (!kept)
        free(text);
    errno = saved_errno;
    return kept && !print_too ? UCS_LOG_FUNC_RC_STOP : UCS_LOG_FUNC_RC_CONTINUE;
}

void ucxlab_log_capture(int also_print)
{
    print_too = also_print;
    ucx.ucs_log_push_handler(on_log);
}

void ucxlab_log_stop(void)
{
    stopped = 1;
}

char *ucxlab_log_take(int *level)
{
    char *text = NULL;
    pthread_mutex_lock(&mutex);
    if (taken != added) {
        *level = lines[taken % MAX_LINES].level;
        text = lines[taken++ % MAX_LINES].text;
    }
    pthread_mutex_unlock(&mutex);
    return text;
}

char *ucxlab_describe_settings(uintptr_t tables, int with_docs)
{
    int flags = UCS_CONFIG_PRINT_CONFIG;
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    if (stream == NULL)
        return NULL;
    if (with_docs)
        flags |= UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC | UCS_CONFIG_PRINT_HIDDEN;
    /* Older releases lack the last parameter, and ignore it. */
    ucx.ucs_config_parser_print_all_opts(stream, "UCX_", flags, (ucs_list_link_t *)tables, NULL);
    fclose(stream);
    return text;
}

char *ucxlab_describe_context(ucp_context_h context)
{
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    if (stream == NULL)
        return NULL;
    ucx.ucp_context_print_info(context, stream);
    fclose(stream);
    return text;
}
