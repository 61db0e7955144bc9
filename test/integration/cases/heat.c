/* What the program uses ends up in HBM, whichever way it shows the library its pointers. */
#include "cases.h"
#include "graph.h"
#include "job.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* Kernels that take parameters and do nothing. */
static CUfunction load_idle_kernel(CUmodule *module, const char *parameters)
{
    CUfunction kernel;
    char text[256];
    snprintf(text, sizeof text,
             ".version 7.0\n.target sm_70\n.address_size 64\n"
             ".visible .entry idle(%s)\n{\n    ret;\n}\n",
             parameters);
    CU(cuModuleLoadData(module, text));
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
    if (signal->touch == by_struct)
        job_needs_simulator("a real card shows that this kernel reads nothing");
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

enum {
    LAYERS = 12
};

static void decode_for_a_while(const struct buffer *layers)
{
    double until = test_wall_seconds() + 1;
    for (int step = 0; step < 25 || test_wall_seconds() < until; step++)
        for (size_t i = 0; i < LAYERS; i++)
            buffer_sweep(layers[i]);
}

/* As a decoder's embedding table is. Three passes over the layer pay for the swap, with no margin
 * for what a probe might make of them. */
static void unused_data_makes_way_sooner(void)
{
    job_needs_simulator("counts on the time of a pass");
    job_open();
    CUdeviceptr total = allocate(sizeof(uint64_t));
    for (int i = 0; i < 4; i++)
        allocate(card / 4);
    CUdeviceptr layer = allocate(card / 4);
    CU(NATIVE(cuMemsetD8)(layer, 0, card / 4)); /* or making its pages would look like passes */
    idle_at_length();
    CHECK_EQ(events_latest(layer).spilled, card / 4);
    for (int pass = 0; pass < 3; pass++) {
        gpu_read_sum(layer, card / 4 / sizeof(uint64_t), total, main_stream);
        sleep_ms(50);
    }
    AWAIT(events_latest(layer).spilled <= card / 8, sleep_ms(10));
}

/* Least-recently-used would miss on every layer of this loop. */
static void loop_settles(void)
{
    struct buffer layers[LAYERS];
    job_open();
    for (size_t i = 0; i < LAYERS; i++)
        layers[i] = buffer_new(card / 8);
    decode_for_a_while(layers);
    size_t moves = events_count(EVENT_MOVE), resident = 0;
    decode_for_a_while(layers);
    CHECK_EQ(events_count(EVENT_MOVE), moves);
    for (size_t i = 0; i < LAYERS; i++)
        resident += in_hbm(layers[i]);
    CHECK(resident >= card / 10 * 9 && resident <= card);
}

/* Memory that ends right after `bytes`, so that reading too far crashes. */
static void *before_a_hole(const void *contents, size_t bytes)
{
    const size_t span = 16 * KIB;
    char *pages = mmap(NULL, 2 * span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + span, span, PROT_NONE) == 0);
    return memcpy(pages + span - bytes, contents, bytes);
}

/* Handles are heap addresses, which glibc's thread cache would keep from coming round again. */
#define REUSE_HANDLES "GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"

/* The driver reuses a function's handle, so a remembered parameter layout goes stale. */
static void modules_come_and_go(void)
{
    static const char *const wide = ".param .align 8 .b8 blob[2048], .param .u64 a, .param .u64 b";
    static uint64_t blob[256];
    job_open();
    struct overflow overflow = overflow_new(card / 4);
    void *narrow_list = before_a_hole(&(void *){before_a_hole(blob, 4)}, sizeof(void *));
    CUfunction last_wide = NULL;
    size_t reuses = 0;
    for (int i = 0; i < 40; i++) {
        CUmodule module;
        bool is_wide = i % 3 == 0;
        CUfunction kernel = load_idle_kernel(&module, is_wide ? wide : ".param .u32 only");
        CU(gpu_launch(kernel, 1, is_wide ? (void *[]){blob, blob, blob} : narrow_list,
                      main_stream));
        finish_work();
        CU(cuModuleUnload(module));
        reuses += !is_wide && kernel == last_wide;
        last_wide = is_wide ? kernel : last_wide;
    }
    test_figure("handles_reused", (double)reuses);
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
    {.name = "heat/modules-come-and-go", .run = modules_come_and_go, {REUSE_HANDLES}},
    {.name = "heat/unused-data-makes-way-sooner",
     .run = unused_data_makes_way_sooner,
     {"CUDASIM_UVM_TOOLS=missing"},
     .managed = true},
    /* Other processes on a real card would be counted in these kernels' times. */
    {.name = "heat/loop-settles", .run = loop_settles, .alone = true},
    {.name = "heat/hot-part-of-one-buffer", .run = hot_part_of_one_buffer, .alone = true},
    {.name = "heat/reread-beats-swept", .run = reread_beats_swept, .alone = true},
    {0},
};
