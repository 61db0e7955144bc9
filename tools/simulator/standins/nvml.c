/* The stand-in for NVML, as far as PyTorch needs it: to count devices and to word its out-of-memory
 * error. It never starts the driver, since programs use NVML in order to stay free to fork. */
#include "driver.h"

#include <stdlib.h>

enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_SUPPORTED = 3
};

struct fabric_info {
    unsigned version;
    unsigned char cluster[16];
    int status;
    unsigned clique;
    unsigned char state; /* 0 where the card has no fabric */
};

/* The simulated cards are alike in all that is answered here, so they share a handle. */
static char card;

int nvmlInit_v2(void)
{
    return NVML_SUCCESS;
}

int nvmlInit(void)
{
    return NVML_SUCCESS;
}

int nvmlShutdown(void)
{
    return NVML_SUCCESS;
}

int nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    *version = STANDIN_CUDA_VERSION;
    return NVML_SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    const char *gpus = getenv("CUDASIM_GPUS");
    *count = gpus ? (unsigned)strtoul(gpus, NULL, 10) : 1;
    return NVML_SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **device)
{
    (void)bus_id;
    *device = &card;
    return NVML_SUCCESS;
}

/* Lists none, as NVML does in a container. PyTorch would take an error here for a bug. */
int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count, void *processes)
{
    (void)device;
    (void)processes;
    *count = 0;
    return NVML_SUCCESS;
}

int nvmlDeviceGetGpuFabricInfoV(void *device, struct fabric_info *info)
{
    (void)device;
    info->status = NVML_SUCCESS;
    info->state = 0;
    return NVML_SUCCESS;
}

STANDIN_ABSENT(nvmlDeviceGetNvLinkRemoteDeviceType, NVML_ERROR_NOT_SUPPORTED)
STANDIN_ABSENT(nvmlDeviceGetNvLinkRemotePciInfo_v2, NVML_ERROR_NOT_SUPPORTED)
