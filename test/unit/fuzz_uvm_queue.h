/* The libFuzzer target for the reader of UVM's event queue. It aborts on a broken promise. */
#ifndef VRAMPOOL_TEST_UNIT_FUZZ_UVM_QUEUE_H
#define VRAMPOOL_TEST_UNIT_FUZZ_UVM_QUEUE_H

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
