/* Waiting for another thread of the process, with no lock. So a signal's handler may interrupt
 * either side, and call either. */
#ifndef VRAMPOOL_BASE_FUTEX_H
#define VRAMPOOL_BASE_FUTEX_H

#include "base/deadline.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

/* `seen` is the count of changes from before the caller looked at what it waits for. This may
 * return early. */
static inline void futex_await(_Atomic uint32_t *changes, uint32_t seen, uint64_t deadline)
{
    struct timespec until = wall_timespec(deadline);
    syscall(SYS_futex, changes, FUTEX_WAIT_BITSET_PRIVATE, seen,
            deadline == DEADLINE_NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
}

static inline void futex_announce(_Atomic uint32_t *changes)
{
    atomic_fetch_add(changes, 1);
    syscall(SYS_futex, changes, FUTEX_WAKE_PRIVATE, INT_MAX);
}

#endif
