#include "base/roster.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/mman.h>

static pthread_key_t leaving;
static bool can_leave;
static THREAD_LOCAL struct member *joined;

static void leave_all(void *unused)
{
    (void)unused;
    while (joined) {
        struct member *member = joined;
        joined = member->next_of_thread;
        *member->handle = NULL;
        atomic_store(&member->taken, false);
    }
}

static void create_key(void)
{
    can_leave = pthread_key_create(&leaving, leave_all) == 0;
}

static struct member *take_record(struct roster *roster, size_t bytes)
{
    ROSTER_FOREACH (roster, member) {
        if (!atomic_load(&member->taken) && !atomic_exchange(&member->taken, true))
            return member;
    }
    /* Pages of its own: no cache line is shared, and the untouched part costs nothing. */
    struct member *member =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (member == MAP_FAILED)
        return NULL;
    atomic_store(&member->taken, true);
    member->next = atomic_load(&roster->first);
    while (!atomic_compare_exchange_weak(&roster->first, &member->next, member))
        continue;
    return member;
}

void roster_join(struct roster *roster, size_t bytes, struct member **handle)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    struct member *member = take_record(roster, bytes);
    if (!member)
        return;
    member->handle = handle;
    member->next_of_thread = joined;
    *handle = joined = member;
    if (can_leave)
        pthread_setspecific(leaving, member);
}
