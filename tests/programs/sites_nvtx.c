/* Each way to name a range with NVTX, around a message whose tag counts up. */
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

void library_message(int tag);
void library_close(void);

static void *end(void *range)
{
    nvtxRangeEnd(*(nvtxRangeId_t *)range);
    return NULL;
}

int main(void)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    nvtxEventAttributes_t named = {.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
                                   .message.registered = nvtxDomainRegisterStringA(domain, "registered")};
    pthread_t thread;

    nvtxMarkA("no range");
    int levels = nvtxRangePushA("narrow");
    library_message(0);
    levels += 10 * nvtxRangePushW(L"w\u00efde \u6ce2");
    library_message(1);
    nvtxDomainRangePushEx(domain, &named);
    nvtxRangePop();
    library_message(2);
    nvtxDomainRangePop(domain);
    library_message(3);
    nvtxRangePop();
    nvtxRangeId_t range = nvtxRangeStartA("started");
    library_message(4);
    pthread_create(&thread, NULL, end, &range);
    pthread_join(thread, NULL);
    library_message(5);
    nvtxRangeEnd(range);
    nvtxRangeEnd(-1);
    library_close();
    return levels != 10 || nvtxRangePop() >= 0;
}
