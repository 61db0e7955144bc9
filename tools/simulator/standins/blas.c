#include "blas.h"

#include "kernel.h"

#define OPERANDS 3

static bool describe_gemm(const struct kernel *kernel, struct kernel_layout *layout)
{
    (void)kernel;
    layout->count = OPERANDS;
    for (unsigned i = 0; i < OPERANDS; i++) {
        layout->parameters[i].offset = (uint16_t)(i * sizeof(void *));
        layout->parameters[i].size = sizeof(void *);
    }
    return true;
}

enum blas_status blas_multiply(CUstream stream, const void *a, const void *b, void *product)
{
    static struct kernel gemm = {.name = "standin_gemm", .describe = describe_gemm};
    void *arguments[OPERANDS] = {(void *)&a, (void *)&b, (void *)&product};
    CUfunction function = NULL;
    CUresult result = kernel_function(&gemm, &function);
    if (result == CUDA_SUCCESS) {
        result = DRIVER(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
    }
    return result == CUDA_SUCCESS ? BLAS_SUCCESS : BLAS_EXECUTION_FAILED;
}
