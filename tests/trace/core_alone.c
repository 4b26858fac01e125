/* core_alone PREFIX COUNT: the probe's core, with nothing of UCX, records marks under a limit on addresses.
 */
#include "core/probe.h"

#include <stdlib.h>
#include <sys/resource.h>

int ucxlab_probe_start(const char *prefix, int level, uint64_t max_bytes, bool keep_last);

uint64_t recording_measure_cost(void)
{
    return 0;
}

void recording_began(void)
{
}

void recording_ended(void)
{
}

int main(int argc, char **argv)
{
    static struct writer writer;
    if (setrlimit(RLIMIT_AS, &(struct rlimit){128 << 20, 128 << 20}) ||
        ucxlab_probe_start(argv[1], LEVEL_EVENTS, 1 << 30, false)) {
        return 1;
    }
    writer_attach(&writer);
    for (int i = atoi(argv[2]); i > 0; i--) {
        struct mark_record *record = writer_append(&writer, STREAM_MARK, sizeof(*record));
        record->start = ticks();
        record->value = record->ref = record->start * 0x9e3779b97f4a7c15;
        COMMIT(record->kind, MARK_GAP);
    }
    return 0;
}
