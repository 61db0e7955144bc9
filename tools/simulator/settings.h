/* The CUDASIM_ variables. docs/simulator.md says what each does. */
#ifndef CUDASIM_SETTINGS_H
#define CUDASIM_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    MAX_GPUS = 8
};

struct failure {
    char function[64];
    uint64_t nth;
    int error;
};

struct settings {
    uint64_t hbm;
    int gpus;
    const char *machine;
    const char *report;
    int driver_version;
    int delay_us;
    int numa_node;
    int integrated;
    int host_handles;
    struct failure fail;

    /* What the driver's documentation leaves open. */
    int mixed_copy;
    int directed_copy;
    int host_copy_async;
    int graph_follows_remap;
    int host_chunk_is_device;
    int host_l2;
    int vmm_in_capture;
    int wait_in_capture;
    int partial_map;
    int multi_unmap;
    int mixed_access;
};

extern struct settings settings;

/* Reads the environment on the first call. False, after a message, if a value is bad. */
bool settings_load(void);

#endif
