/* For the cases of twins: a graph that follows forward() with a memset, a copy and a kernel, which
 * set three words to 1, 2 and 3. */
#ifndef INTEGRATION_MARKING_H
#define INTEGRATION_MARKING_H

#include "picking.h"

enum {
    NODES = 3 * LAYERS, /* of forward() */
    ROUNDS = 40
};

extern struct marking {
    CUgraph source;
    CUgraphNode nodes[NODES + 3];
} marking;

CUdeviceptr mark(size_t index);
CUgraph capture_marking(uint64_t by_kernel);
void open_marking(void);
void instantiate_marking(void);
void check_marks(uint64_t by_memset, uint64_t by_copy, uint64_t by_kernel);
void let_overlap(size_t from, size_t to, unsigned char port);

void twins_were_made(void);
void twins_showed_the_tables(void);

#define TWINS(title, function, check, ...)                                                         \
    {                                                                                              \
        .name = "twins/" title, .run = function, .verify = check,                                  \
        .env = {"VRAMPOOL_ENGINE=managed", TABLES_ALONE, __VA_ARGS__},                             \
    }

#endif
