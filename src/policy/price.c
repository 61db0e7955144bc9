/* The cost of a lap, found by following the engine through its slots. */
#include "policy/absences.h"

#include <sys/param.h>

/* A run leaves before the next comes in. For copies there are more, since the advice that lets one
 * go and sends for another takes as long as the prefetch. */
#define RUNS_UNDER_WAY 1
#define COPIES_UNDER_WAY 1.5

/* On the card, the cache serves some of a launch's rereads. A product at three fifths of an H100's
 * peak takes as long as this share of them. */
#define REREAD_SHARE 0.6

struct slot {
    double work, in_place;   /* costs */
    double arriving, copies; /* bytes, at its start */
};

static void add_work(const struct lap *lap, const struct carriage *carriage, struct slot *slots)
{
    for (const struct touch *touch = lap->touches; touch < lap->touches + lap->touch_count;
         touch++) {
        if (!lap->work)
            slots[touch->slot].work += carriage->on_card * (double)lap->cells[touch->cell].bytes *
                                       MIN(touch->passes, 1 + REREAD_SHARE * (touch->passes - 1));
        else if (touch == lap->touches || touch[-1].stop != touch->stop)
            slots[touch->slot].work += lap->work[touch->stop];
    }
}

static void add_in_place(const struct lap *lap, uint32_t first, uint32_t last, struct slot *slots)
{
    for (const struct touch *touch = &lap->touches[first]; !touch->pays;
         touch = &lap->touches[touch->next]) {
        slots[touch->slot].in_place += touch->passes * (double)lap->cells[touch->cell].bytes;
        if (touch == &lap->touches[last])
            return;
    }
}

static void add_absence(const struct absences *absences, const struct absence *absence,
                        struct slot *slots, struct price *price)
{
    const struct lap *lap = absences->lap;
    const struct cell *cell = &lap->cells[absence->cell];
    double bytes = (double)cell->bytes, away = bytes * absence->away.length / absences->slots;
    price->total += away * cell->burden + bytes * absence->detour;
    price->common += away * (cell->other_passes - cell->burden);
    price->link += bytes * absence->cost;
    if (absence->whole && !cell->latest)
        return;
    uint32_t last = absence->whole ? cell->latest - 1 : absence->after;
    add_in_place(lap, lap->touches[last].next, last, slots);
    if (absence->whole)
        return;
    struct slot *end = &slots[(absence->away.from + absence->away.length) % absences->slots];
    end->arriving += bytes;
    end->copies += cell->written ? 0 : bytes;
    price->carried += bytes * crossing_of(cell, absences->carriage);
}

/* The courier's time for the copies' calls, which may be longer than the link's. */
static double calls(const struct absences *absences, double copies)
{
    const struct absence *last = NULL;
    double runs = 0;
    for (const struct absence *each = absences->all; each < absences->all + absences->count;
         each++) {
        if (!each->taken || each->whole)
            continue;
        const struct touch *touches = absences->lap->touches;
        runs += !last || each->cell != last->cell + 1 ||
                touches[each->after].stop != touches[last->after].stop;
        last = each;
    }
    return copies * absences->carriage->advice + runs * absences->carriage->run;
}

static double spare_in(const struct absences *absences, unsigned slot)
{
    return (double)MAX(-absences->excess[slot], 0);
}

/* Whenever something is missing, the work stops and all the spare room is filled. */
static double refills(const struct absences *absences, const struct slot *slots)
{
    double count = 0, ahead = 0;
    for (unsigned i = 0; i < 2 * absences->slots; i++) {
        unsigned at = i % absences->slots;
        ahead -= slots[at].arriving;
        if (ahead >= 0)
            continue;
        ahead = spare_in(absences, at);
        count += 0.5;
    }
    return count;
}

/* The link gets ahead while the card works, as far as there is room beyond what is under way. With
 * less room than that it falls behind. The first time round only finds how far ahead a lap begins.
 */
static double stalls(const struct absences *absences, const struct slot *slots, double crossing,
                     double under_way)
{
    unsigned count = absences->slots;
    double missing = 0, ahead = 0;
    for (unsigned i = 0; i < 2 * count; i++) {
        const struct slot *slot = &slots[i % count];
        missing += i >= count && slot->arriving > 0 ? MAX(slot->arriving - ahead, 0) : 0;
        ahead = MIN(MAX(ahead - slot->arriving, 0) + slot->work / crossing,
                    spare_in(absences, i % count) - under_way);
    }
    return crossing * missing;
}

struct price absences_price(const struct absences *absences)
{
    const struct lap *lap = absences->lap;
    const struct carriage *carriage = absences->carriage;
    struct slot slots[MOST_SLOTS] = {0};
    struct price price = {0};
    add_work(lap, carriage, slots);
    for (size_t i = 0; i < absences->count; i++) {
        if (absences->all[i].taken)
            add_absence(absences, &absences->all[i], slots, &price);
    }
    double arriving = 0, copies = 0, work = 0;
    for (unsigned i = 0; i < absences->slots; i++) {
        price.total += slots[i].work + slots[i].in_place;
        price.in_place += slots[i].in_place;
        price.rushed += rush_has(absences, i) ? slots[i].in_place : 0;
        work += slots[i].work;
        copies += slots[i].copies;
        arriving += slots[i].arriving;
    }
    if (arriving > 0 && carriage->overlaps) {
        price.carried = MAX(price.carried, calls(absences, copies));
        double runs = RUNS_UNDER_WAY + COPIES_UNDER_WAY * copies / arriving;
        price.moving =
            stalls(absences, slots, price.carried / arriving, runs * (double)carriage->least_run);
    } else if (arriving > 0) {
        double pauses = carriage->refill * refills(absences, slots);
        price.moving = price.carried + pauses;
        price.link += pauses;
    }
    price.total += price.moving;
    /* The thread gets ahead during work or a read in place, but not while it is making a refill. */
    if (!carriage->overlaps)
        price.total += MAX(lap->submitting - work - price.in_place, 0);
    return price;
}
