/* One round of placement for one card: take a snapshot, ask the planner, and hand its moves to the
 * engine. On the sampler's thread, which has entered the device. */
#ifndef VRAMPOOL_SAMPLER_BALANCE_H
#define VRAMPOOL_SAMPLER_BALANCE_H

#include "tiers/device.h"

/* Returns the bytes that moved. Unless `urgent`, it does nothing if its last round was too recent
 * for what a round costs. */
uint64_t balance_device(struct device *device, bool urgent);

/* Brings our record and our advice into line with the moves that the driver has made by itself. */
void balance_follow_driver(struct device *device);

/* Swaps equally hot chunks, if the GPU would then wait less for the job's thread. Returns whether
 * any moved. */
bool balance_spread(struct device *device);

#endif
