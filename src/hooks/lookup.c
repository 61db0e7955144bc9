/* The routes by which a program finds the driver's functions at run time. */
#include "driver/loader.h"
#include "hooks/detour.h"
#include "hooks/imports.h"
#include "hooks/table.h"

#include <dlfcn.h>

CUresult hook_get_proc_address(const struct call *call)
{
    CUresult result = call_forward(call);
    void **address = ARG(call, 1, void **);
    if (!result && *address)
        *address = table_substitute(*address, ARG(call, 0, const char *));
    return result;
}

static const struct link_map *object_at(const void *address)
{
    Dl_info info;
    struct link_map *map;
    return dladdr1(address, &info, (void **)&map, RTLD_DL_LINKMAP) ? map : NULL;
}

static bool is_loaded_before_us(const struct link_map *object)
{
    for (const struct link_map *each = object_at(detour_dlsym); each; each = each->l_prev) {
        if (each == object)
            return true;
    }
    return false;
}

static void *find_in_handle(void *handle, const char *name)
{
    void *address = loader_dlsym()(handle, name);
    /* By address, which also puts us ahead of another preload that answers for the driver. */
    return address && address == loader_driver_symbol(name) ? table_substitute(address, name)
                                                            : address;
}

static void *find_in_driver(void *handle, const char *name)
{
    (void)handle;
    return table_substitute(loader_driver_symbol(name), name);
}

/* Our export must not make a function seem to exist when the driver is absent or lacks it. */
static void *find_beyond_us(void *handle, const char *name)
{
    (void)handle;
    void *volatile address = loader_dlsym()(RTLD_NEXT, name); /* no tail call: next after us */
    return address;
}

static bool finds_our_export(void *handle, const char *name, const struct link_map *asker)
{
    const struct entry *entry = table_find(name);
    if (!entry || handle == RTLD_DEFAULT)
        return entry;
    if (handle == RTLD_NEXT)
        return is_loaded_before_us(asker);
    return loader_dlsym()(handle, name) == (void *)entry->wrapper;
}

/* RTLD_DEFAULT and RTLD_NEXT depend on who asks, so whatever we can leave alone goes straight on.
 */
static dlsym_function route_driver_name(void *handle, const char *name, const void *caller)
{
    const struct link_map *asker = object_at(caller);
    if (table_is_harmless(name) || (asker && asker == loader_driver()))
        return loader_dlsym();
    bool in_driver = loader_driver_symbol(name);
    if (finds_our_export(handle, name, asker))
        return in_driver ? loader_dlsym() : find_beyond_us;
    if (!in_driver)
        return loader_dlsym();
    return handle == RTLD_DEFAULT || handle == RTLD_NEXT ? find_in_driver : find_in_handle;
}

void *route_dlsym(void *handle, const char *name, const void *caller)
{
    /* The program must come through here to get into a library that it has opened. */
    imports_rebind();
    return (void *)(table_is_driver_name(name) ? route_driver_name(handle, name, caller)
                                               : loader_dlsym());
}

void *route_dlopen(const char *file, int flags)
{
    (void)file;
    if (flags & RTLD_DEEPBIND)
        imports_expect_deep_binding();
    return (void *)loader_dlopen();
}
