/* What UVM tells the trackers of its tools device. */
#ifndef CUDASIM_UVM_EVENTS_H
#define CUDASIM_UVM_EVENTS_H

#include "../space.h"
#include "abi.h"

struct tracker {
    int version;      /* of its entries */
    uint32_t entries; /* 0: it counts */
    uint64_t enabled; /* event types or counters */
    uint8_t *queue;
    struct control *control;
    _Atomic uint64_t *counts; /* the counters, or the queue's drop counts */
    bool all_processors;
    CUuuid processor;
    LIST_ENTRY(tracker) link;
};

LIST_HEAD(tracker_list, tracker);
extern struct tracker_list trackers;

struct event {
    enum event_type type;
    int from, to; /* locations; a fault and a remote map are by `from` */
    int cause;    /* of a fault: its access */
    struct range range;
    double time;
    uint32_t batch;
    bool by_copy, duplicate;
};

/* Counts the event for the report and for every tracker, and queues it where it is enabled. */
void event_record(struct event event);

CUuuid processor_uuid(int location);

/* Opens the descriptors that stand for /dev/nvidia-uvm. */
void tools_start(void);

#endif
