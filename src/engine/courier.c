#include "engine/courier.h"

#include "base/futex.h"
#include "base/message.h"
#include "base/thread.h"

#include <stdlib.h>

/* Whoever would give it more than this waits for those. */
#define MOST_CALLS 8192

struct order {
    enum {
        ORDER_ADVISE,
        ORDER_PREFETCH,
        ORDER_RECORD,
        ORDER_HOLD_UP,
        ORDER_PAUSE
    } kind;
    bool has_ticket;
    const struct context *context;
    struct extent extent;
    CUmem_advise advice;
    CUdevice place;
    enum lane lane;
    CUevent event;
};

/* Counts of orders. Only the holder of the device's lock gives any. */
struct courier {
    uint64_t given;
    _Atomic uint64_t sent, made;
    _Atomic uint64_t hurried; /* no pause among these is waited out */
    _Atomic uint32_t sendings, makings;
    struct order orders[MOST_CALLS];
};

static struct courier *_Atomic couriers[MAX_DEVICES];
static atomic_bool are_stopped;

static void pause_for(const struct courier *courier, const struct order *order)
{
    uint64_t since = wall_now();
    while (courier->made >= courier->hurried && !are_stopped &&
           event_poll(order->context, order->event) == CUDA_ERROR_NOT_READY)
        deadline_pause(since, DEADLINE_NEVER);
}

static void make(const struct courier *courier, const struct order *order)
{
    if (are_stopped || context_push(order->context))
        return;
    CUstream stream = order->context->lanes[order->lane];
    switch (order->kind) {
    case ORDER_ADVISE:
        memory_advise(order->extent, order->advice, order->place);
        break;
    case ORDER_PREFETCH:
        memory_prefetch(order->extent, order->place, stream);
        break;
    case ORDER_RECORD:
        event_record(order->event, stream);
        break;
    case ORDER_HOLD_UP:
        event_hold_up(stream, order->event);
        break;
    case ORDER_PAUSE:
        pause_for(courier, order);
    }
    context_pop();
}

static void *run(void *argument)
{
    struct courier *courier = argument;
    driver_relax();
    for (;;) {
        uint32_t seen = courier->sendings;
        while (courier->made < courier->sent) {
            struct order order = courier->orders[courier->made % MOST_CALLS];
            make(courier, &order);
            courier->made++;
            if (order.has_ticket)
                futex_announce(&courier->makings);
        }
        futex_await(&courier->sendings, seen, DEADLINE_NEVER);
    }
    return NULL;
}

bool courier_hire(struct device *device)
{
    if (are_stopped || couriers[device->ordinal])
        return !are_stopped;
    struct courier *courier = calloc(1, sizeof *courier);
    if (!courier || !thread_start_with(run, courier, "vrampool-stage")) {
        MESSAGE_ONCE("cannot start a thread, so nothing is staged");
        free(courier);
        return false;
    }
    couriers[device->ordinal] = courier;
    return true;
}

static void give(struct device *device, struct order order)
{
    struct courier *courier = couriers[device->ordinal];
    if (courier->given - courier->made == MOST_CALLS)
        courier_finish(device, COURIER_PATIENCE);
    order.context = device->context;
    courier->orders[courier->given++ % MOST_CALLS] = order;
}

void courier_advise(struct device *device, struct extent extent, CUmem_advise advice,
                    CUdevice place)
{
    give(device, (struct order){ORDER_ADVISE, .extent = extent, .advice = advice, .place = place});
}

void courier_prefetch(struct device *device, struct extent extent, CUdevice place, enum lane lane)
{
    give(device, (struct order){ORDER_PREFETCH, .extent = extent, .place = place, .lane = lane});
}

void courier_record(struct device *device, CUevent event, enum lane lane)
{
    give(device, (struct order){ORDER_RECORD, .lane = lane, .event = event});
}

void courier_hold_up(struct device *device, enum lane lane, CUevent event)
{
    give(device, (struct order){ORDER_HOLD_UP, .lane = lane, .event = event});
}

void courier_pause(struct device *device, CUevent event)
{
    give(device, (struct order){ORDER_PAUSE, .event = event});
}

uint64_t courier_send(struct device *device)
{
    struct courier *courier = couriers[device->ordinal];
    if (courier->sent < courier->given) {
        courier->orders[(courier->given - 1) % MOST_CALLS].has_ticket = true;
        courier->sent = courier->given;
        futex_announce(&courier->sendings);
    }
    return courier->given;
}

bool courier_has_made(const struct device *device, uint64_t ticket)
{
    return !ticket || couriers[device->ordinal]->made >= ticket;
}

bool courier_await(const struct device *device, uint64_t ticket, uint64_t deadline)
{
    while (!courier_has_made(device, ticket)) {
        _Atomic uint32_t *makings = &couriers[device->ordinal]->makings;
        uint32_t seen = *makings;
        if (wall_now() >= deadline)
            return false;
        if (!courier_has_made(device, ticket))
            futex_await(makings, seen, deadline);
    }
    return true;
}

bool courier_is_idle(const struct device *device)
{
    const struct courier *courier = couriers[device->ordinal];
    return !courier || courier->made == courier->given;
}

void courier_finish(struct device *device, uint64_t patience)
{
    if (courier_is_idle(device))
        return;
    uint64_t ticket = courier_send(device);
    if (courier_await(device, ticket, wall_now() + patience))
        return;
    couriers[device->ordinal]->hurried = ticket;
    courier_await(device, ticket, DEADLINE_NEVER);
}

/* exit may come from a signal's handler, on a thread that holds a lock of the driver's. */
void couriers_stop(void)
{
    are_stopped = true;
    uint64_t deadline = wall_now() + PATIENCE_AT_EXIT;
    DEVICE_FOREACH (device) {
        if (couriers[device->ordinal])
            courier_await(device, couriers[device->ordinal]->sent, deadline);
    }
}
