#include "tiers/spares.h"

#include "base/deadline.h"
#include "base/lock.h"
#include "base/tables.h"

#include <stdlib.h>

struct spare {
    memory_handle handle;
    uint64_t since;
    struct spare *prev, *next;
};

/* The spare handles of one size, oldest first. */
struct shelf {
    uint64_t bytes;
    size_t count;
    struct spare *spares;
    UT_hash_handle hh;
};

struct forbidden {
    memory_handle handle;
    UT_hash_handle hh;
};

static struct lock lock = LOCK(spares);

static memory_handle take_spare(struct spares *store, struct shelf *shelf, struct spare *spare)
{
    memory_handle handle = spare->handle;
    DL_DELETE(shelf->spares, spare);
    free(spare);
    shelf->count--;
    store->bytes -= shelf->bytes;
    return handle;
}

static struct shelf *find_shelf(const struct spares *store, uint64_t bytes)
{
    struct shelf *shelf;
    HASH_FIND(hh, store->shelves, &bytes, sizeof bytes, shelf);
    return shelf;
}

static struct shelf *shelf_for(struct spares *store, uint64_t bytes)
{
    struct shelf *shelf = find_shelf(store, bytes);
    if (shelf || !(shelf = calloc(1, sizeof *shelf)))
        return shelf;
    shelf->bytes = bytes;
    HASH_ADD(hh, store->shelves, bytes, sizeof bytes, shelf);
    if (HASH_ADDED(shelf))
        return shelf;
    free(shelf);
    return NULL;
}

static struct forbidden *find_forbidden(const struct spares *store, memory_handle handle)
{
    struct forbidden *found;
    HASH_FIND(hh, store->forbidden, &handle, sizeof handle, found);
    return found;
}

static bool add_forbidden(struct spares *store, memory_handle handle)
{
    struct forbidden *added = calloc(1, sizeof *added);
    if (!added)
        return false;
    added->handle = handle;
    HASH_ADD(hh, store->forbidden, handle, sizeof handle, added);
    if (HASH_ADDED(added))
        return true;
    free(added);
    return false;
}

bool spares_forbid(struct spares *store, memory_handle handle)
{
    lock_take(&lock);
    bool is_forbidden = find_forbidden(store, handle) || add_forbidden(store, handle);
    lock_give(&lock);
    return is_forbidden;
}

static bool may_reuse(struct spares *store, memory_handle handle)
{
    struct forbidden *found = find_forbidden(store, handle);
    if (!found)
        return true;
    HASH_DEL(store->forbidden, found);
    free(found);
    return false;
}

bool spares_keep(struct spares *store, uint64_t bytes, memory_handle handle)
{
    lock_take(&lock);
    struct shelf *shelf = may_reuse(store, handle) ? shelf_for(store, bytes) : NULL;
    struct spare *spare = shelf ? malloc(sizeof *spare) : NULL;
    if (spare) {
        *spare = (struct spare){.handle = handle, .since = wall_now()};
        DL_APPEND(shelf->spares, spare);
        shelf->count++;
        store->bytes += bytes;
    }
    lock_give(&lock);
    return spare;
}

bool spares_take(struct spares *store, uint64_t bytes, memory_handle *handle)
{
    lock_take(&lock);
    struct shelf *shelf = find_shelf(store, bytes);
    bool has_one = shelf && shelf->spares;
    if (has_one)
        *handle = take_spare(store, shelf, shelf->spares->prev);
    lock_give(&lock);
    return has_one;
}

size_t spares_count(struct spares *store, uint64_t bytes)
{
    lock_take(&lock);
    const struct shelf *shelf = find_shelf(store, bytes);
    size_t count = shelf ? shelf->count : 0;
    lock_give(&lock);
    return count;
}

bool spares_take_older(struct spares *store, uint64_t before, uint64_t *bytes,
                       memory_handle *handle)
{
    lock_take(&lock);
    struct shelf *shelf = store->shelves;
    while (shelf && !(shelf->spares && shelf->spares->since < before))
        shelf = shelf->hh.next;
    if (shelf) {
        *bytes = shelf->bytes;
        *handle = take_spare(store, shelf, shelf->spares);
    }
    lock_give(&lock);
    return shelf;
}
