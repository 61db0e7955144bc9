/* /dev/nvidia-uvm-tools, which tells a process of its own faults and migrations. It needs no
 * privilege. */
#ifndef VRAMPOOL_DRIVER_UVM_H
#define VRAMPOOL_DRIVER_UVM_H

#include "driver/uvm_queue.h"

#define UVM_TOOLS_DEVICE "/dev/nvidia-uvm-tools"

/* Over all the process's managed memory, the program's own included. */
struct uvm_totals {
    uint64_t faults;
    uint64_t bytes_in, bytes_out;
};

/* These two need a context, and are each called once. They return 0 or an errno. */
int uvm_open_queue(struct uvm_queue *queue);
int uvm_open_counters(void);

/* Zeros unless the counters are open. */
struct uvm_totals uvm_read_counters(void);

#endif
