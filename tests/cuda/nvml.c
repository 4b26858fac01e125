/* A stand-in for libnvidia-ml: one GPU with an NVLink, without which cuda_ipc offers no get. */
#include <stdint.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, UNSIGNED_INT = 1 };

struct field {
    uint32_t id, scope;
    int64_t timestamp, latency;
    int type, result;
    uint64_t value;
};

const char *nvmlErrorString(int result)
{
    return "not in the stand-in driver";
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = 1;
    return SUCCESS;
}

/* UCX asks only for the number of links. */
int nvmlDeviceGetFieldValues(void *device, int count, struct field *links)
{
    *links = (struct field){.id = links->id, .type = UNSIGNED_INT, .result = SUCCESS, .value = 1};
    return SUCCESS;
}

#define ANSWER(name, result)                                                                                 \
    int name(void)                                                                                           \
    {                                                                                                        \
        return result;                                                                                       \
    }

ANSWER(nvmlInit_v2, SUCCESS)
ANSWER(nvmlShutdown, SUCCESS)
ANSWER(nvmlDeviceGetHandleByIndex, SUCCESS)
ANSWER(nvmlDeviceGetHandleByIndex_v2, SUCCESS)
ANSWER(nvmlDeviceGetNvLinkRemotePciInfo, SUCCESS)
ANSWER(nvmlDeviceGetNvLinkRemotePciInfo_v2, SUCCESS)
ANSWER(nvmlDeviceGetPciInfo_v3, NOT_SUPPORTED)
ANSWER(nvmlDeviceGetGpuFabricInfo, NOT_SUPPORTED)
