/* Per-thread records that another thread can visit with no lock. A record is never freed: when its
 * thread ends it passes, as it is, to the next thread that joins. */
#ifndef VRAMPOOL_BASE_ROSTER_H
#define VRAMPOOL_BASE_ROSTER_H

#include <stdatomic.h>
#include <stddef.h>

/* A preload's thread-local data is allocated with the thread, so reaching it takes no call. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* The first field of a record. */
struct member {
    struct member *next;
    struct member *next_of_thread;
    struct member **handle;
    atomic_bool taken;
};

struct roster {
    struct member *_Atomic first;
};

#define ROSTER_FOREACH(roster, each)                                                               \
    for (struct member * (each) = atomic_load(&(roster)->first); (each); (each) = (each)->next)

/* Gives this thread a record, zeroed if new, through `handle`: a thread-local variable that is
 * cleared when the thread ends. It stays null if memory is short. */
void roster_join(struct roster *roster, size_t bytes, struct member **handle);

#endif
