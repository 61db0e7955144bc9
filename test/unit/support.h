/* Helpers for unit tests. Criterion runs each test in a process of its own. */
#ifndef VRAMPOOL_TEST_UNIT_SUPPORT_H
#define VRAMPOOL_TEST_UNIT_SUPPORT_H

#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* For a suite's .init and .fini: the test runs in an empty directory, with standard error kept. */
void scratch_enter(void);
void scratch_leave(void);

/* What went to standard error since the last call. */
const char *stderr_take(void);

/* The text is valid until the next call. */
const char *file_read(const char *path);

/* Makes the file's directories too. */
void file_write(const char *path, const char *format, ...) __attribute__((format(printf, 2, 3)));

unsigned count_lines(const char *text);

/* The same sequence for the same starting state. */
uint64_t random_next(uint64_t *state);

#endif
