/* Locks with ranks. A thread takes them in the order below, and a checked build (unoptimised, or
 * sanitized) aborts at the first that is out of turn, whether or not it would have deadlocked. */
#ifndef VRAMPOOL_BASE_LOCK_H
#define VRAMPOOL_BASE_LOCK_H

#include <pthread.h>
#include <stdbool.h>

#define EACH_RANK(X)                                                                               \
    X(opening)                                                                                     \
    X(device)                                                                                      \
    X(capture)                                                                                     \
    X(pools)                                                                                       \
    X(contexts)                                                                                    \
    X(exports)                                                                                     \
    X(loans)                                                                                       \
    X(endpoint)                                                                                    \
    X(index)                                                                                       \
    X(graphs)                                                                                      \
    X(replays)                                                                                     \
    X(sites)                                                                                       \
    X(looks)                                                                                       \
    X(layouts)                                                                                     \
    X(streams)                                                                                     \
    X(context)                                                                                     \
    X(fabric)                                                                                      \
    X(pinning)                                                                                     \
    X(spares)                                                                                      \
    X(leftovers)                                                                                   \
    X(budget)                                                                                      \
    X(gate)                                                                                        \
    X(park)                                                                                        \
    X(sampler)                                                                                     \
    X(store)                                                                                       \
    X(log)

enum rank {
#define RANK_NAME(name) RANK_##name,
    EACH_RANK(RANK_NAME)
#undef RANK_NAME
};

#ifdef VRAMPOOL_CHECKED
void rank_enter(enum rank rank, bool may_nest);
void rank_leave(enum rank rank);
#else
#define rank_enter(rank, may_nest) ((void)0)
#define rank_leave(rank) ((void)0)
#endif

struct lock {
    pthread_mutex_t mutex;
    enum rank rank;
};

#define LOCK(name)                                                                                 \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, RANK_##name                                                     \
    }

static inline void lock_take(struct lock *lock)
{
    rank_enter(lock->rank, false);
    pthread_mutex_lock(&lock->mutex);
}

static inline void lock_give(struct lock *lock)
{
    pthread_mutex_unlock(&lock->mutex);
    rank_leave(lock->rank);
}

/* Readers never wait for a writer that is only waiting, so their holds may nest. */
struct rwlock {
    pthread_rwlock_t rwlock;
    enum rank rank;
};

#define RWLOCK(name)                                                                               \
    {                                                                                              \
        PTHREAD_RWLOCK_INITIALIZER, RANK_##name                                                    \
    }

static inline void rwlock_read(struct rwlock *lock)
{
    rank_enter(lock->rank, true);
    pthread_rwlock_rdlock(&lock->rwlock);
}

static inline void rwlock_write(struct rwlock *lock)
{
    rank_enter(lock->rank, false);
    pthread_rwlock_wrlock(&lock->rwlock);
}

static inline void rwlock_give(struct rwlock *lock)
{
    pthread_rwlock_unlock(&lock->rwlock);
    rank_leave(lock->rank);
}

#endif
