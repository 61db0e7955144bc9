/* The mapped engine's moves: close the gate, copy, remap, reopen. */
#ifndef VRAMPOOL_ENGINE_REMAP_H
#define VRAMPOOL_ENGINE_REMAP_H

#include "engine/engine.h"

struct move_costs remap_chunks(struct device *device, struct move *moves, size_t count);

#endif
