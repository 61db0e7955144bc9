/* The simulator's one private export. Through it the stand-in for libc's file calls reaches the
 * simulated kernel module. Each function returns 0 or more, or a negated errno. */
#ifndef CUDASIM_UVM_DEVICE_H
#define CUDASIM_UVM_DEVICE_H

#include <limits.h>

#define UVM_DEVICE_SYMBOL "simulated_uvm_device"
#define UVM_FILE_NAME "nvidia-uvm" /* of the memfds that stand for /dev/nvidia-uvm */
#define NOT_A_UVM_FILE INT_MIN

struct uvm_device {
    int (*open_tools)(int flags);
    int (*request)(int fd, unsigned long number, void *parameters); /* or NOT_A_UVM_FILE */
    void (*closing)(int fd);
};

#endif
