/* What the program uses ends up in HBM, whichever way it shows the library its pointers. */
#include "cases.h"
#include "graph.h"
#include "job.h"

#include <string.h>
#include <sys/mman.h>

/* Kernels that take parameters and do nothing. */
static CUfunction load_idle_kernel(CUmodule *module, const char *parameters)
{
    CUfunction kernel;
    CU(cuModuleLoadData(module, text_of(".version 7.0\n.target sm_70\n.address_size 64\n"
                                        ".visible .entry idle(%s)\n{\n    ret;\n}\n",
                                        parameters)));
    CU(cuModuleGetFunction(&kernel, *module, "idle"));
    return kernel;
}

static void by_parameters(struct buffer *hot)
{
    buffer_add(hot, 1, main_stream);
}

/* As PyTorch's foreach kernels get their tensors. Heat follows time, so a kernel this short must
 * run often to warm even a small buffer. */
static void by_struct(struct buffer *hot)
{
    static CUfunction kernel;
    CUmodule module;
    if (!kernel)
        kernel = load_idle_kernel(&module, ".param .u32 flags, .param .align 8 .b8 tensors[3200]");
    CUdeviceptr tensors[400] = {[333] = hot->at};
    for (int i = 0; i < 100; i++)
        CU(gpu_launch(kernel, words_of(*hot), (void *[]){&(unsigned){0}, tensors}, main_stream));
}

/* As NCCL launches. */
static void by_extra(struct buffer *hot)
{
    uint64_t packed[] = {hot->at, words_of(*hot), 1};
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed, CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &(size_t){sizeof packed}, CU_LAUNCH_PARAM_END};
    CU(cuLaunchKernel(gpu.add, gpu_blocks(words_of(*hot)), 1, 1, GPU_BLOCK_THREADS, 1, 1, 0,
                      main_stream, NULL, extra));
    hot->seed++;
}

/* As Triton launches, and with a library's kernel in place of a function, as the runtime does. */
static void by_launch_ex(struct buffer *hot)
{
    static CUkernel kernel;
    CUlibrary library;
    if (!kernel) {
        CU(cuLibraryLoadData(&library, gpu_kernels_ptx, NULL, NULL, 0, NULL, NULL, 0));
        CU(cuLibraryGetKernel(&kernel, library, "add"));
    }
    size_t words = words_of(*hot);
    CUlaunchConfig config = {gpu_blocks(words),     1, 1, GPU_BLOCK_THREADS, 1, 1,
                             .hStream = main_stream};
    CU(cuLaunchKernelEx(&config, (CUfunction)kernel, (void *[]){&hot->at, &words, &(uint64_t){1}},
                        NULL));
    hot->seed++;
}

static void by_graph(struct buffer *hot)
{
    static CUgraphExec graph;
    if (!graph) {
        capture_begin(main_stream);
        gpu_add(hot->at, words_of(*hot), 1, main_stream);
        graph = capture_end(main_stream);
    }
    CU(cuGraphLaunch(graph, main_stream));
    hot->seed++;
}

static void by_copies(struct buffer *hot)
{
    static CUdeviceptr other;
    if (!other)
        other = allocate(hot->bytes);
    CU(cuMemcpyDtoDAsync(other, hot->at, hot->bytes, main_stream));
    CU(cuMemcpyDtoDAsync(hot->at, other, hot->bytes, main_stream));
}

struct signal {
    void (*touch)(struct buffer *hot);
};

/* The ballast keeps the card full, so only heat can bring the buffer in. */
static void hot_data_moves_in(void)
{
    const struct signal *signal = test_current()->data;
    job_open();
    struct overflow overflow = overflow_new(signal->touch == by_struct ? GRANULE : card / 4);
    struct buffer cold = buffer_new(card / 2);
    AWAIT(is_resident(overflow.spilled), {
        signal->touch(&overflow.spilled);
        finish_work();
        sleep_ms(1);
    });
    CHECK_EQ(native_in_hbm(overflow.spilled.at, overflow.spilled.bytes), overflow.spilled.bytes);
    buffer_retire(cold);
    overflow_retire(overflow);
}

/* As transformers cuts its weights from one allocation, and loads each with a copy. */
static void hot_part_of_one_buffer(void)
{
    enum {
        PARTS = 8
    };
    job_open();
    struct buffer whole = buffer_new(2 * card);
    for (size_t i = 0; i < PARTS; i++)
        buffer_check(buffer_part(whole, i, PARTS));
    struct buffer hot = buffer_part(whole, PARTS - 3, PARTS);
    CHECK_EQ(native_in_hbm(hot.at, hot.bytes), 0);
    AWAIT(native_in_hbm(hot.at, hot.bytes) == hot.bytes, buffer_sweep(hot));
    heat_at_length(hot);
    struct buffer after = buffer_part(whole, PARTS - 1, PARTS);
    CHECK_EQ(native_in_hbm(after.at, after.bytes), 0);
    buffer_retire(whole);
}

/* Both are launched equally often. Only the kernels' times tell them apart. */
static void reread_beats_swept(void)
{
    job_open();
    struct overflow overflow = overflow_new(card / 2);
    AWAIT(in_hbm(overflow.spilled) >= overflow.spilled.bytes / 10 * 9, {
        buffer_sweep(overflow.ballast);
        buffer_reread(overflow.spilled, 16);
    });
    overflow_retire(overflow);
}

/* Memory that ends right after `bytes`, so that reading too far crashes. */
static void *before_a_hole(const void *contents, size_t bytes)
{
    const size_t span = 16 * KIB;
    char *pages = mmap(NULL, 2 * span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + span, span, PROT_NONE) == 0);
    return memcpy(pages + span - bytes, contents, bytes);
}

/* The driver reuses a function's handle, so a remembered parameter layout goes stale. */
static void modules_come_and_go(void)
{
    static const char *const wide = ".param .align 8 .b8 blob[2048], .param .u64 a, .param .u64 b";
    static uint64_t blob[256];
    job_open();
    struct overflow overflow = overflow_new(card / 4);
    void *narrow_list = before_a_hole(&(void *){before_a_hole(blob, 4)}, sizeof(void *));
    for (int i = 0; i < 12; i++) {
        CUmodule module;
        CUfunction kernel = load_idle_kernel(&module, i % 2 ? ".param .u32 only" : wide);
        CU(gpu_launch(kernel, 1, i % 2 ? narrow_list : (void *[]){blob, blob, blob}, main_stream));
        finish_work();
        CU(cuModuleUnload(module));
    }
    CU(cuModuleUnload(gpu.module));
    gpu_load_kernels();
    pull_in(overflow.spilled);
    overflow_retire(overflow);
}

#define HEAT_FROM(title, function)                                                                 \
    {                                                                                              \
        .name = "heat/" title, .run = hot_data_moves_in, .data = &(struct signal){function},       \
    }

const struct test_case heat_cases[] = {
    HEAT_FROM("kernel-parameters", by_parameters),
    HEAT_FROM("struct-by-value", by_struct),
    HEAT_FROM("extra-buffer", by_extra),
    HEAT_FROM("launch-ex-of-a-library-kernel", by_launch_ex),
    HEAT_FROM("graph-replays", by_graph),
    HEAT_FROM("copies", by_copies),
    {.name = "heat/hot-part-of-one-buffer", .run = hot_part_of_one_buffer},
    {.name = "heat/modules-come-and-go", .run = modules_come_and_go},
    /* Other processes on a real card would be counted in its kernels' times. */
    {.name = "heat/reread-beats-swept", .run = reread_beats_swept, .alone = true},
    {0},
};
