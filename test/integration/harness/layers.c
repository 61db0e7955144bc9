#include "layers.h"

#include <string.h>

struct buffer layers[LAYERS];
CUdeviceptr layer_table;

_Thread_local struct reader own;

void reader_start(CUstream stream)
{
    own = (struct reader){.stream = stream};
    own.total = allocate(sizeof own.wanted);
    gpu_fill(own.total, 1, 0, stream);
}

void reader_check(void)
{
    uint64_t total;
    CU(cuMemcpyDtoHAsync(&total, own.total, sizeof total, own.stream));
    CU(cuStreamSynchronize(own.stream));
    CHECK_EQ(total, own.wanted);
}

void layer_new(size_t index)
{
    layers[index] = buffer_new(card * 3 / 2 / LAYERS);
    CU(cuMemcpyHtoDAsync(layer_table + index * sizeof layer_table, &layers[index].at,
                         sizeof layer_table, main_stream));
}

void model_load(void)
{
    layer_table = allocate(LAYERS * sizeof layer_table);
    reader_start(main_stream);
    for (size_t i = 0; i < LAYERS; i++)
        layer_new(i);
}

void model_new(void)
{
    job_open();
    model_load();
}

void model_retire(void)
{
    reader_check();
    for (size_t i = 0; i < LAYERS; i++)
        buffer_retire(layers[i]);
}

void expect_read(size_t index)
{
    own.wanted += gpu_sum_of_fill(words_of(layers[index]), layers[index].seed);
}

void read_layer(size_t index, unsigned passes)
{
    gpu_sum(layers[index].at, words_of(layers[index]), passes, own.total, own.stream);
    expect_read(index);
}

void multiply_layer(size_t index, struct gpu_operation operation)
{
    CUfunction kernel;
    size_t words = words_of(layers[index]);
    CU(cuModuleGetFunction(&kernel, gpu.module, "gemm"));
    operation.out = own.total;
    operation.operands[0] =
        (struct gpu_operand){layers[index].at, .words = words, .passes = REREADS};
    CU(gpu_launch(kernel, words, (void *[]){&operation}, own.stream));
    expect_read(index);
}

void read_layers(size_t count, unsigned passes)
{
    for (size_t i = 0; i < count; i++)
        read_layer(i, passes);
}

void lap(void)
{
    read_layers(LAYERS, REREADS);
    reader_check();
}

size_t moves_for(const char *reason)
{
    struct events log = events_read();
    size_t count = 0;
    for (size_t i = 0; i < log.count; i++)
        count += log.all[i].kind == EVENT_MOVE && strstr(log.all[i].line, reason);
    return count;
}

void until(const char *reason, void (*step)(void))
{
    AWAIT(moves_for(reason), {
        step();
        sleep_ms(10);
    });
}

void learn(void (*step)(void))
{
    model_new();
    until("\"staged\"", step);
}

void run_laps(void (*step)(void))
{
    for (int i = 0; i < LAPS; i++)
        step();
}

/* Each lap must bring the overflow in, which is half a card. */
void verify_staged(void)
{
    CHECK(events_counter("staged_in_bytes") >=
          (LAPS - 1) * (job_is_simulated() ? 64 : 256) * MIB / 2);
}
