#include "kernel.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_ALIGNMENT 256U
#define OPERANDS 3
#define BLOCK_SIDE 128 /* of a product, for each thread block */

static pthread_mutex_t load_lock = PTHREAD_MUTEX_INITIALIZER;

/* PTX gives alignments, not offsets. The largest that divides an offset leads back to it. */
static unsigned alignment_of(unsigned offset)
{
    return 1U << __builtin_ctz(offset | MAX_ALIGNMENT);
}

static char *write_ptx(const char *name, const struct kernel_layout *layout)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out) {
        return NULL;
    }
    (void)fprintf(out, ".version 8.1\n.target sm_70\n.address_size 64\n.visible .entry %s(", name);
    for (unsigned i = 0; i < layout->count; i++) {
        (void)fprintf(out, "%s\n.param .align %u .b8 p%u[%u]", i ? "," : "",
                      alignment_of(layout->parameters[i].offset), i, layout->parameters[i].size);
    }
    (void)fputs("\n)\n{\nret;\n}\n", out);
    (void)fclose(out);
    return text;
}

static CUresult load(const struct kernel *kernel, CUfunction *function)
{
    struct kernel_layout layout = {0};
    if (!kernel->describe(kernel, &layout)) {
        (void)fprintf(stderr, "cudasim: cannot read the parameters of %s\n", kernel->name);
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    }
    char *ptx = write_ptx(kernel->name, &layout);
    if (!ptx) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    CUmodule module = NULL;
    CUresult result = DRIVER(cuModuleLoadData, &module, ptx);
    free(ptx);
    return result == CUDA_SUCCESS ? DRIVER(cuModuleGetFunction, function, module, kernel->name)
                                  : result;
}

static CUresult find_or_load(struct kernel *kernel, int device, CUfunction *function)
{
    if (!kernel->functions) {
        kernel->functions = calloc(STANDIN_MAX_DEVICES, sizeof(CUfunction));
    }
    if (!kernel->functions) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    CUfunction *loaded = &kernel->functions[device];
    CUresult result = *loaded ? CUDA_SUCCESS : load(kernel, loaded);
    *function = *loaded;
    return result;
}

CUresult kernel_function(struct kernel *kernel, CUfunction *function)
{
    int device = 0;
    CUresult result = driver_enter();
    if (result == CUDA_SUCCESS) {
        result = driver_device(&device);
    }
    if (result == CUDA_SUCCESS) {
        pthread_mutex_lock(&load_lock);
        result = find_or_load(kernel, device, function);
        pthread_mutex_unlock(&load_lock);
    }
    return result;
}

static bool describe_operands(const struct kernel *kernel, struct kernel_layout *layout)
{
    (void)kernel;
    layout->count = OPERANDS;
    for (unsigned i = 0; i < OPERANDS; i++) {
        layout->parameters[i].offset = (uint16_t)(i * sizeof(void *));
        layout->parameters[i].size = sizeof(void *);
    }
    return true;
}

static CUresult launch(struct kernel *kernel, CUstream stream, unsigned blocks, void **arguments)
{
    CUfunction function = NULL;
    CUresult loaded = kernel_function(kernel, &function);
    return loaded == CUDA_SUCCESS ? driver_launch(function, (unsigned[]){blocks, 1, 1},
                                                  (unsigned[]){1, 1, 1}, 0, stream, arguments)
                                  : loaded;
}

CUresult kernel_touch(CUstream stream, const void *first, const void *second, void *result)
{
    static struct kernel touch = {.name = "standin_operation", .describe = describe_operands};
    return launch(&touch, stream, 1,
                  (void *[OPERANDS]){(void *)&first, (void *)&second, (void *)&result});
}

static bool describe_product(const struct kernel *kernel, struct kernel_layout *layout)
{
    (void)kernel;
    layout->count = 1;
    layout->parameters[0].size = sizeof(struct product);
    return true;
}

CUresult kernel_multiply(CUstream stream, struct product product)
{
    static struct kernel multiply = {.name = PRODUCT_KERNEL, .describe = describe_product};
    unsigned tiles = (product.m / BLOCK_SIDE + 1) * (product.n / BLOCK_SIDE + 1) * product.batch;
    return tiles ? launch(&multiply, stream, tiles, (void *[]){&product}) : CUDA_SUCCESS;
}
