#include "driver/loader.h"

#include "base/glibc.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stddef.h>

static void *_Atomic driver_handle;
static struct link_map *_Atomic driver_map;

/* The next definition after ours, which may be another preload's. */
static void *next_definition(void *_Atomic *cache, const char *name)
{
    void *found = atomic_load_explicit(cache, memory_order_relaxed);
    if (!found) {
        dlsym_function glibc_dlsym = (dlsym_function)dlvsym(RTLD_NEXT, "dlsym", GLIBC_OLDEST);
        found = glibc_dlsym(RTLD_NEXT, name);
        atomic_store_explicit(cache, found, memory_order_relaxed);
    }
    return found;
}

dlsym_function loader_dlsym(void)
{
    static void *_Atomic cache;
    return (dlsym_function)next_definition(&cache, "dlsym");
}

dlopen_function loader_dlopen(void)
{
    static void *_Atomic cache;
    return (dlopen_function)next_definition(&cache, "dlopen");
}

const struct link_map *loader_driver(void)
{
    struct link_map *map = driver_map;
    if (map)
        return map;
    void *handle = loader_dlopen()("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map)) {
        dlerror();
        return NULL;
    }
    driver_handle = handle;
    driver_map = map;
    return map;
}

void *loader_driver_symbol(const char *name)
{
    void *address = loader_driver() ? loader_dlsym()(driver_handle, name) : NULL;
    if (!address)
        dlerror();
    return address;
}
