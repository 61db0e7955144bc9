/* Runtime calls that PyTorch links against, so they must exist, but that are not simulated. */
#include "driver.h"

#define ABSENT(name) STANDIN_ABSENT(name, CUDA_ERROR_NOT_SUPPORTED)

ABSENT(cudaGetSymbolAddress)
ABSENT(cudaGraphDebugDotPrint)
ABSENT(cudaGraphNodeGetDependencies)
ABSENT(cudaIpcCloseMemHandle)
ABSENT(cudaIpcGetEventHandle)
ABSENT(cudaIpcOpenEventHandle)
ABSENT(cudaIpcOpenMemHandle)
ABSENT(cudaMemcpyToSymbol)
ABSENT(cudaMemPoolSetAccess)
ABSENT(cudaProfilerStart)
ABSENT(cudaProfilerStop)
ABSENT(cudaStreamAddCallback)
