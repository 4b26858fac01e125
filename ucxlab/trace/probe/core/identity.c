/* Who this process is: what the header and the first notes say about it. */
#include "core/probe.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What trace/record/launchers.py reads a rank and a job's size from. */
static const char *const LAUNCHER_VARIABLES[] = {
    "OMPI_COMM_WORLD_RANK=",
    "OMPI_COMM_WORLD_SIZE=",
    "OMPI_COMM_WORLD_LOCAL_RANK=",
    "PMIX_RANK=",
    "PMI_RANK=",
    "PMI_SIZE=",
    "MPI_LOCALNRANKS=",
    "MV2_COMM_WORLD_RANK=",
    "MV2_COMM_WORLD_SIZE=",
    "MVP_COMM_WORLD_RANK=",
    "MVP_COMM_WORLD_SIZE=",
    "FLUX_TASK_RANK=",
    "FLUX_JOB_SIZE=",
    "PALS_RANKID=",
    "SLURM_PROCID=",
    "SLURM_LOCALID=",
    "SLURM_NODEID=",
    "SLURM_NTASKS=",
    "SLURM_STEP_ID=",
    "RANK=",
    "WORLD_SIZE=",
    "LOCAL_RANK=",
    "TORCHELASTIC_RESTART_COUNT=",
};

/* UCX's own, the one that slows Open MPI's polls, and the spellings of the one that makes MPICH use UCX
 * within a host. */
static const char *const SETTINGS[] = {
    "UCX_",
    "OMPI_MCA_mpi_yield_when_idle=",
    "MPIR_CVAR_NOLOCAL=",
    "MPIR_CVAR_NO_LOCAL=",
    "MPIR_PARAM_NOLOCAL=",
    "MPIR_PARAM_NO_LOCAL=",
    "MPICH_NOLOCAL=",
    "MPICH_NO_LOCAL=",
};

/* People publish traces, so only these settings are kept, and a launcher's variables if they are numbers. */
static bool is_kept(const char *variable)
{
    for (size_t i = 0; i < sizeof(LAUNCHER_VARIABLES) / sizeof(*LAUNCHER_VARIABLES); i++) {
        size_t length = strlen(LAUNCHER_VARIABLES[i]);
        if (!strncmp(variable, LAUNCHER_VARIABLES[i], length)) {
            return !variable[length + strspn(variable + length, "0123456789")];
        }
    }
    for (size_t i = 0; i < sizeof(SETTINGS) / sizeof(*SETTINGS); i++) {
        if (!strncmp(variable, SETTINGS[i], strlen(SETTINGS[i]))) {
            return true;
        }
    }
    return false;
}

ssize_t read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, capacity - 1);
    if (fd >= 0) {
        close(fd);
    }
    length = length < 0 ? 0 : length;
    text[length] = '\0';
    return length;
}

static void read_link(const char *path, char *target, size_t capacity)
{
    ssize_t length = readlink(path, target, capacity - 1);
    target[length < 0 ? 0 : length] = '\0';
}

static uint64_t born(void)
{
    char status[1024];
    read_text("/proc/self/stat", status, sizeof(status));
    /* Field 22; the name in field 2 may hold anything, so count from its closing bracket. */
    char *field = strrchr(status, ')');
    for (int i = 2; field && i < 22; i++) {
        field = strchr(field + 1, ' ');
    }
    return field ? strtoull(field, NULL, 10) : 0;
}

void identity_fill(struct file_header *header)
{
    char time_namespace[32];
    header->pid = getpid();
    header->born = born();
    gethostname(header->host, sizeof(header->host) - 1);
    read_text("/proc/sys/kernel/random/boot_id", header->boot, sizeof(header->boot));
    read_link("/proc/self/ns/pid", header->pid_namespace, sizeof(header->pid_namespace));
    read_link("/proc/self/ns/time", time_namespace, sizeof(time_namespace));
    snprintf(header->clock, sizeof(header->clock), "%s %s", clock_uses_counter ? "counter" : "monotonic",
             time_namespace);
}

void identity_note(void)
{
    static char command[8192];
    session_note(TEXT_COMMAND, command, read_text("/proc/self/cmdline", command, sizeof(command)));
    for (char **variable = environ; variable && *variable; variable++) {
        if (is_kept(*variable)) {
            session_note(TEXT_ENVIRONMENT, *variable, strlen(*variable));
        }
    }
}
