/* The CPU's accesses to managed memory. A block is kept sparse and out of the CPU's reach until a
 * SIGSEGV shows that the CPU wants it. Then its bytes are put at their address. */
#include "block.h"

#include "events.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PAGE_FAULT_WAS_WRITE = 2
};

static struct sigaction previous;
static pid_t watched;

void cpu_withdraw(struct uvm_block *block)
{
    struct store *store = &block->store;
    uint8_t *flat = store->flat;
    if (!flat)
        return;
    mprotect(flat, store->size, PROT_READ);
    store->flat = NULL;
    block->cpu_writable = false;
    store_write((struct span){store, 0, store->size}, flat);
    (void)mmap(flat, store->size, PROT_NONE,
               MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

/* Filled elsewhere and then moved, so that no other thread sees it half done. */
static void expose(struct uvm_block *block, bool writable)
{
    struct store *store = &block->store;
    int protection = PROT_READ | (writable ? PROT_WRITE : 0);
    void *flat = store->flat;
    if (!flat) {
        flat = mmap(NULL, store->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        store_flatten(store, checked(flat == MAP_FAILED ? NULL : flat));
    }
    mprotect(flat, store->size, protection);
    if (flat != as_pointer(block->start))
        flat = mremap(flat, store->size, store->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                      as_pointer(block->start));
    store->flat = checked(flat == MAP_FAILED ? NULL : flat);
    block->cpu_writable = writable;
}

static page_mask duplicated(const struct uvm_block *block)
{
    return block->placed.resident[HOST] & mask_union(block->placed.resident, HOST);
}

/* One fault stands for all those that would bring the block over, page by page. */
static bool serve(CUdeviceptr address, bool write)
{
    struct uvm_block *block = stretch_of((struct range){address, 1}).block;
    if (!block)
        return false;
    page_mask faulted =
        (block->pages & ~block->placed.mapped[HOST]) | (write ? duplicated(block) : 0);
    if (faulted) {
        caller_catch_up(MAX(block->used_until, block->moving.end));
        struct paging paging = {.start = caller.now, .seconds = BATCH_SECONDS};
        event_record((struct event){EVENT_CPU_FAULT, HOST,
                                    .cause = write ? ACCESS_WRITE : ACCESS_READ,
                                    .range.start = address, .time = caller.now});
        fault_serve(block, faulted, HOST, write, &paging);
        caller_catch_up(timing_book_paging(&paging).end);
    }
    expose(block, !duplicated(block));
    return true;
}

static void pass_on(int signal, siginfo_t *info, void *context)
{
    if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
        sigaction(signal, &previous, NULL);
        raise(signal);
    } else if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(signal, info, context);
    } else {
        previous.sa_handler(signal);
    }
}

/* The lock is already this thread's if a driver call was given managed memory for its results. */
static void on_fault(int signal, siginfo_t *info, void *context)
{
    const ucontext_t *state = context;
    bool served = false;
    if (info->si_code == SEGV_ACCERR && getpid() == watched) {
        bool locked = pthread_mutex_lock(&api_lock) == 0;
        served = serve((uintptr_t)info->si_addr,
                       state->uc_mcontext.gregs[REG_ERR] & PAGE_FAULT_WAS_WRITE);
        if (locked)
            pthread_mutex_unlock(&api_lock);
    }
    if (!served)
        pass_on(signal, info, context);
}

void cpu_watch(void)
{
    if (watched)
        return;
    watched = getpid();
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, &previous);
}
