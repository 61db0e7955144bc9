/* A thread for each device that makes staging's calls on managed memory, in the order given.
 *
 * The advice for a copy takes about as long as its prefetch, and a prefetch may hold up its caller
 * too. The program's thread needs that time for its own launches.
 *
 * Nobody hears of a call that fails. Managed memory is right wherever it is, so that costs only
 * time. Callers have entered the device, except where it says otherwise. */
#ifndef VRAMPOOL_ENGINE_COURIER_H
#define VRAMPOOL_ENGINE_COURIER_H

#include "driver/memory.h"
#include "tiers/device.h"

/* Before any call is given. False if there is no thread to be had, or the process is exiting. */
bool courier_hire(struct device *device);

void courier_advise(struct device *device, struct extent extent, CUmem_advise advice,
                    CUdevice place);
void courier_prefetch(struct device *device, struct extent extent, CUdevice place, enum lane lane);
void courier_record(struct device *device, CUevent event, enum lane lane);
void courier_hold_up(struct device *device, enum lane lane, CUevent event);

/* No later call is made until the event's work has ended, or courier_finish loses patience. */
void courier_pause(struct device *device, CUevent event);

/* Sets it going on the calls given so far, and returns a ticket for them. 0 is one for none. */
uint64_t courier_send(struct device *device);

/* Neither needs the device entered. The second returns false once the deadline has passed. */
bool courier_has_made(const struct device *device, uint64_t ticket);
bool courier_await(const struct device *device, uint64_t ticket, uint64_t deadline);

bool courier_is_idle(const struct device *device);

/* Waits until every call has been made, and goes through any pause that is left after `patience`.
 * It must come before any other call that moves or frees the device's managed memory, and before a
 * context ends. */
void courier_finish(struct device *device, uint64_t patience);

/* What a pause waits for may itself be waiting for the thread that finishes. */
#define COURIER_PATIENCE (200 * MILLISECOND)

/* Before the driver shuts down. No call is made afterwards. Needs no device entered. */
void couriers_stop(void);

#endif
