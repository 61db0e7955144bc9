/* The beginning and end of contexts and modules, and changes to kernels. */
#include "base/deadline.h"
#include "engine/capture.h"
#include "engine/courier.h"
#include "heap/borrowed.h"
#include "heap/exports.h"
#include "heap/pools.h"
#include "heap/retire.h"
#include "hooks/call.h"
#include "hooks/sharing.h"
#include "sampler/layouts.h"
#include "sampler/replays.h"
#include "sampler/sampler.h"

#define PATIENCE_FOR_OTHER_CONTEXTS (200 * MILLISECOND)

/* A context that we cannot record is one that we cannot drain. */
static CUresult add_context(const struct call *call, bool primary)
{
    CUresult result = call_forward(call);
    if (!result && !context_add(*ARG(call, 0, CUcontext *), primary))
        gate_stop_moves();
    return result;
}

/* If this fails, the context's first allocation tries again and says so. */
static CUresult admit(const struct call *call, CUresult result)
{
    const struct context *context = result ? NULL : context_find(*ARG(call, 0, CUcontext *));
    if (context)
        sharing_admit(context->ordinal);
    return result;
}

CUresult hook_context_create(const struct call *call)
{
    return admit(call, add_context(call, false));
}

CUresult hook_primary_retain(const struct call *call)
{
    /* Not while a release is deciding whether it was the last. */
    struct device *device = device_get(ARG(call, 1, CUdevice));
    if (device)
        lock_take(&device->lock);
    CUresult result = add_context(call, true);
    if (device)
        lock_give(&device->lock);
    return admit(call, result);
}

CUresult hook_context_attach(const struct call *call)
{
    CUresult result = call_forward(call);
    struct context *context = result ? NULL : context_find(*ARG(call, 0, CUcontext *));
    if (context)
        context->attachments++;
    return result;
}

static bool if_last_user(struct context *context)
{
    if (!context->attachments)
        return true;
    context->attachments--;
    return false;
}

static bool always(struct context *context)
{
    (void)context;
    return true;
}

static bool if_inactive(struct context *context)
{
    return !context_primary_is_active(context->ordinal);
}

/* The driver frees what cuMemAlloc gave a context, but leaves mappings, so those are ours to free.
 */
static CUresult end_context(const struct call *call, struct context *context,
                            bool (*has_ended)(struct context *context))
{
    struct device *device = context ? device_get(context->ordinal) : NULL;
    if (!device)
        return call_forward(call);
    /* Afterwards it is too late to destroy the copies of its graphs, which may hold user objects.
     */
    if (has_ended == always)
        replays_give_up_all();
    device_lock(device);
    courier_finish(device, 0);
    context_before_end(context);
    CUresult result = call_forward(call);
    bool ended = !result && has_ended(context);
    context_after_end(context, ended);
    if (ended) {
        exports_end_context(context);
        retire_context(context);
    }
    lock_give(&device->lock);
    if (!ended)
        return result;
    borrowed_end_context(context);
    capture_lock();
    capture_context_ended(context);
    capture_unlock();
    layouts_forget();
    replays_give_up_all();
    pools_context_ended(context);
    retire_collect(device, PATIENCE_FOR_OTHER_CONTEXTS);
    sampler_notice(device);
    return result;
}

CUresult hook_context_destroy(const struct call *call)
{
    return end_context(call, context_find(ARG(call, 0, CUcontext)), always);
}

CUresult hook_context_detach(const struct call *call)
{
    return end_context(call, context_find(ARG(call, 0, CUcontext)), if_last_user);
}

CUresult hook_primary_release(const struct call *call)
{
    return end_context(call, context_primary(ARG(call, 0, CUdevice)), if_inactive);
}

CUresult hook_primary_reset(const struct call *call)
{
    return end_context(call, context_primary(ARG(call, 0, CUdevice)), always);
}

/* Of a module, or else of a library. */
static CUresult unload(const struct call *call, CUmodule module)
{
    /* Before, since another thread may be given the same handles as soon as they are free. */
    layouts_forget();
    replays_give_up_users(module);
    return call_forward(call);
}

CUresult hook_module_unload(const struct call *call)
{
    return unload(call, ARG(call, 0, CUmodule));
}

CUresult hook_library_unload(const struct call *call)
{
    return unload(call, NULL);
}

/* The others bound a launch or tune it, but a kernel can see the shape of its cluster. */
static CUresult set_attribute(const struct call *call, CUfunction_attribute attribute)
{
    if (attribute >= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH &&
        attribute <= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)
        replays_give_up_all();
    return call_forward(call);
}

CUresult hook_function_attribute(const struct call *call)
{
    return set_attribute(call, ARG(call, 1, CUfunction_attribute));
}

CUresult hook_kernel_attribute(const struct call *call)
{
    return set_attribute(call, ARG(call, 0, CUfunction_attribute));
}
