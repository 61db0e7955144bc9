/* A model of 1.5 cards whose layers are reread in turn, which is a loop worth staging. */
#ifndef INTEGRATION_LAYERS_H
#define INTEGRATION_LAYERS_H

#include "job.h"

enum {
    LAYERS = 24,
    REREADS = 32,
    LAPS = 4
};

extern struct buffer layers[LAYERS];
extern CUdeviceptr layer_table; /* of the layers' addresses, for kernels that hide theirs */

/* One thread's work. Every read adds to a total on the card. */
extern _Thread_local struct reader {
    CUstream stream;
    CUdeviceptr total;
    uint64_t wanted;
} own;

void reader_start(CUstream stream);
void reader_check(void);
void layer_new(size_t index);
void model_load(void);
void model_new(void); /* opens the job first */
void model_retire(void);
void expect_read(size_t index);
void read_layer(size_t index, unsigned passes);
/* As a matrix product does. The operation has any further operands, and counts the layer. */
void multiply_layer(size_t index, struct gpu_operation operation);
void read_layers(size_t count, unsigned passes);
void lap(void);
size_t moves_for(const char *reason);
void until(const char *reason, void (*step)(void));
void learn(void (*step)(void));
void run_laps(void (*step)(void));
void verify_staged(void);

#endif
