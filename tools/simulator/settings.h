/* The CUDASIM_ variables. docs/simulator.md says what each does. */
#ifndef CUDASIM_SETTINGS_H
#define CUDASIM_SETTINGS_H

#include "inspect.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    MAX_GPUS = 8
};

enum tools_state {
    TOOLS_PRESENT,
    TOOLS_MISSING,
    TOOLS_DENIED,
    TOOLS_REFUSING,
};

struct settings {
    uint64_t hbm;
    uint64_t driver_bytes;
    int gpus;            /* that this process can see */
    int cards[MAX_GPUS]; /* which of the machine's each of those is */
    const char *machine;
    const char *report;
    int driver_version;
    int delay_us;
    int launch_us;
    int real_time;
    int numa_node;
    int imex_channel; /* -1 for none */
    int integrated;
    int host_handles;
    int peer_stores;
    int concurrent_managed;
    int uvm_driver;
    enum tools_state uvm_tools;
    int uvm_corrupt;
    struct cudasim_failure fail;
};

extern struct settings settings;

/* Reads the environment on the first call. False, after a message, if a value is bad. */
bool settings_load(void);

#endif
