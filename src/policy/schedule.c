#include "policy/schedule.h"

#include "base/tables.h"
#include "policy/absences.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

/* Passes are estimates, so a visit must have this many times the cost of a crossing. */
#define MARGIN 1.2

/* Staging must win by this share of what it carries, and a new schedule by that of what the one in
 * force spends on the link. */
#define HEDGE 0.08
#define CHANGE 0.05

/* And by this share of the passes that it leaves in place. Those make staging a few more cells look
 * better than it is, and once it has begun, timings no longer correct them. */
#define IN_PLACE_HEDGE 0.5

/* Cues and late moves cost this share of a lap, so an exchange that promises no more gains nothing.
 */
#define FRICTION 0.04

/* Touches that are within this part of a lap, or so many stops, are one visit. */
#define VISIT_PART 32
#define VISIT_STOPS 3

/* Other passes that are within this factor count as equal. */
#define SAME_PASSES 1.4F

/* Each slack that is tried is larger than the last by this part, until so many were no better. */
#define SLACK_STEP 2
#define MOST_WORSE 2

/* While a lap's cost stays within this share, no other schedule is tried. */
#define SAME_COST 0.02

/* What could be exchanged for a rush is tried in so many steps. */
#define EXCHANGE_STEPS 16

/* Moves that overlap the work are sent for at least once in so many slots. */
#define PROMPT_SLOTS 8

/* Hidden pointers are suspected if this part of the room's worth has fewer passes than this. */
#define UNUSED_PART 8
#define UNUSED_PASSES 0.25

/* In training it takes this part: the allocator caches what only the first steps used, and state
 * that is swept on the card seems hardly touched. */
#define CACHED_PART 3

/* Copies are made only if at least this part of what is used seems never to be written. */
#define UNWRITTEN_PART 8

static uint64_t bytes_in(const struct lap *lap, enum part part)
{
    uint64_t bytes = 0;
    for (const struct cell *cell = lap->cells; cell < lap->cells + lap->cell_count; cell++)
        bytes += cell->part == part ? cell->bytes : 0;
    return bytes;
}

uint64_t schedule_window(const struct lap *lap)
{
    return lap->room - MIN(lap->room, bytes_in(lap, PART_RESIDENT));
}

double schedule_share_away(const struct lap *lap)
{
    uint64_t staged = bytes_in(lap, PART_STAGED), window = schedule_window(lap);
    return staged > window ? 1 - (double)window / (double)staged : 0;
}

/* Passes are estimates, and a good schedule must not be given up because they waver. */
uint64_t schedule_explained(const struct lap *lap, uint64_t before)
{
    uint64_t bytes = 0, unused = 0, most = lap->room / (lap->trains ? CACHED_PART : UNUSED_PART);
    for (const struct cell *cell = lap->cells; cell < lap->cells + lap->cell_count; cell++) {
        bytes += cell->bytes;
        unused += cell->passes + cell->other_passes < UNUSED_PASSES ? cell->bytes : 0;
    }
    return unused <= (bytes <= before ? 2 * most : most) ? bytes : 0;
}

/* The other passes of the first cell that would not fit, were they all that counted. */
static float common_passes(const struct lap *lap)
{
    float passes = 1;
    for (uint64_t above = UINT64_MAX; above > lap->room;) {
        passes *= SAME_PASSES;
        above = 0;
        for (const struct cell *cell = lap->cells; cell < lap->cells + lap->cell_count; cell++)
            above += !cell->is_fickle && cell->other_passes > passes ? cell->bytes : 0;
    }
    return passes;
}

/* Decoding reads the same amount off the card whichever weights that is, and however long it goes
 * on, it must not drown the differences that matter. */
static void tally(const struct lap *lap)
{
    float common = common_passes(lap);
    common *= common > SAME_PASSES ? SAME_PASSES : 1;
    for (struct cell *cell = lap->cells; cell < lap->cells + lap->cell_count; cell++) {
        float other = cell->other_passes;
        *cell = (struct cell){cell->bytes, other, cell->part, cell->is_fickle,
                              .burden =
                                  cell->is_fickle ? other : MIN(other, 1) + MAX(other - common, 0)};
    }
    for (uint32_t i = 0; i < lap->touch_count; i++) {
        struct touch *touch = &lap->touches[i];
        struct cell *cell = &lap->cells[touch->cell];
        struct touch *last = cell->latest ? &lap->touches[cell->latest - 1] : touch;
        touch->next = cell->latest ? last->next : i;
        last->next = i;
        cell->latest = i + 1;
        cell->passes += touch->passes;
        /* What a launch passes over once is as likely its output as its input. */
        cell->written |= touch->passes <= UPDATE_PASSES;
    }
}

/* Where nearly all is written, the rest is more likely a wrong guess than worth a copy. One that is
 * written, or is touched before it has come, faults and may have the driver evict for it. */
static void doubt_the_unwritten(const struct lap *lap)
{
    uint64_t touched = 0, unwritten = 0;
    for (const struct cell *cell = lap->cells; cell < lap->cells + lap->cell_count; cell++) {
        touched += cell->latest ? cell->bytes : 0;
        unwritten += cell->latest && !cell->written ? cell->bytes : 0;
    }
    for (struct cell *cell = lap->cells; cell < lap->cells + lap->cell_count; cell++)
        cell->written |= unwritten < touched / UNWRITTEN_PART;
}

/* A lap is a ring, so where it happens to begin must not cut a visit in two. */
static void find_visits(const struct lap *lap, const struct cell *cell, uint32_t stops)
{
    struct touch *touches = lap->touches;
    uint32_t gap = MAX(stops / VISIT_PART, VISIT_STOPS), first = touches[cell->latest - 1].next;
    uint32_t opener = first, at = first;
    for (int rounds = 0; rounds < 2;) {
        uint32_t next = touches[at].next;
        rounds += next == first;
        if (touches[next].stop + (next <= at ? stops : 0) - touches[at].stop <= gap) {
            at = next;
            continue;
        }
        float passes = touches[at].passes;
        for (uint32_t i = opener; i != at; i = touches[i].next)
            passes += touches[i].passes;
        for (uint32_t i = opener; i != at; i = touches[i].next)
            touches[i].visit_passes = passes;
        touches[at].visit_passes = passes;
        opener = at = next;
    }
}

size_t schedule_end_of_stop(const struct lap *lap, size_t first)
{
    size_t end = first;
    while (end < lap->touch_count && lap->touches[end].stop == lap->touches[first].stop)
        end++;
    return end;
}

/* Slots have about the same number of touches. Returns how many there are. */
static unsigned find_slots(const struct lap *lap)
{
    unsigned slot = 0;
    for (size_t i = 0, end, part = 0; i < lap->touch_count; i = end) {
        slot += i * MOST_SLOTS / lap->touch_count != part;
        part = i * MOST_SLOTS / lap->touch_count;
        for (end = schedule_end_of_stop(lap, i); i < end; i++) {
            lap->touches[i].slot = (uint8_t)slot;
            lap->touches[i].visit_passes = lap->cells[lap->touches[i].cell].passes;
        }
    }
    return slot + 1;
}

static unsigned prepare(const struct lap *lap)
{
    tally(lap);
    doubt_the_unwritten(lap);
    unsigned slots = find_slots(lap);
    for (const struct cell *cell = lap->cells; cell < lap->cells + lap->cell_count; cell++) {
        if (cell->latest)
            find_visits(lap, cell,
                        lap->touches[lap->touch_count - 1].stop - lap->touches[0].stop + 1);
    }
    return slots;
}

struct plan {
    enum outcome outcome;
    struct manner manner;
    bool fits;
    struct price price;
    double score; /* infinite if it cannot be followed */
};

static bool is_worth_staging(const struct absences *absences, const struct plan *plan,
                             const struct touch *touch)
{
    const struct cell *cell = &absences->lap->cells[touch->cell];
    if (plan->outcome == SCHEDULE_KEPT ? cell->part == PART_IN_PLACE
                                       : plan->outcome != SCHEDULE_STAGED)
        return false;
    double crossing = crossing_of(cell, absences->carriage);
    /* From a fast tier it takes so many passes that their own work hides much of a crossing. */
    double hidden = absences->carriage->overlaps ? crossing / 2 : crossing;
    return touch->visit_passes > MARGIN * MAX(hidden, MIN(crossing, DUPLEX_PREFETCH_CROSSING));
}

/* A stop that needs more than there is room for cannot be staged for. */
static void list(struct absences *absences, const struct plan *plan)
{
    const struct lap *lap = absences->lap;
    for (size_t first = 0, end; first < lap->touch_count; first = end) {
        uint64_t needed = 0;
        end = schedule_end_of_stop(lap, first);
        for (struct touch *touch = &lap->touches[first]; touch < &lap->touches[end]; touch++) {
            touch->pays = is_worth_staging(absences, plan, touch);
            touch->leaves = touch->prompts = touch->rushed = false;
            needed += touch->pays ? lap->cells[touch->cell].bytes : 0;
        }
        for (size_t i = first; i < end && needed > lap->room; i++)
            lap->touches[i].pays = false;
    }
    absences_list(absences, plan->outcome <= SCHEDULE_KEPT);
}

static bool stages(const struct plan *plan)
{
    return plan->outcome == SCHEDULE_KEPT || plan->outcome == SCHEDULE_STAGED;
}

static void appraise(const struct absences *absences, struct plan *plan)
{
    plan->price = absences_price(absences);
    plan->score = plan->price.total + HEDGE * plan->price.carried;
    if (stages(plan) && !plan->fits)
        plan->score = INFINITY;
}

static struct plan plan_of(struct absences *absences, enum outcome outcome, struct manner manner)
{
    struct plan plan = {outcome, manner, .score = 0};
    list(absences, &plan);
    plan.fits = absences_take(absences, manner.slack);
    struct exchange exchange;
    if (manner.exchanged && rush_begin(absences, &exchange))
        rush_exchange(absences, &exchange, manner.exchanged);
    appraise(absences, &plan);
    return plan;
}

/* Returns whether the search should go on. */
static bool compare(const struct absences *absences, struct plan *plan, struct plan *best,
                    int *worse)
{
    appraise(absences, plan);
    *worse = plan->score < best->score ? 0 : *worse + 1;
    *best = *worse ? *best : *plan;
    return *worse < MOST_WORSE;
}

/* More slack lets the link get further ahead, but leaves more to be carried. */
static struct plan best_slack(struct absences *absences)
{
    const struct carriage *carriage = absences->carriage;
    struct manner manner = {.slack = carriage->least_slack};
    struct plan best = plan_of(absences, SCHEDULE_STAGED, manner), plan = best;
    uint64_t step = carriage->overlaps ? 1 : carriage->least_run + 1;
    int worse = 0;
    do {
        plan.manner.slack += plan.manner.slack / SLACK_STEP + step;
        plan.fits = absences_take(absences, plan.manner.slack);
    } while (compare(absences, &plan, &best, &worse) &&
             plan.manner.slack < absences->lap->room / 4);
    return best;
}

static struct plan best_staging(struct absences *absences)
{
    struct plan best = best_slack(absences), plan = best;
    if (!absences->rush.length)
        return best;
    absences_take(absences, plan.manner.slack);
    struct exchange exchange;
    uint64_t most = rush_begin(absences, &exchange);
    for (int worse = 0; plan.manner.exchanged < most;) {
        plan.manner.exchanged += most / EXCHANGE_STEPS + absences->carriage->least_run + 1;
        rush_exchange(absences, &exchange, plan.manner.exchanged);
        if (!compare(absences, &plan, &best, &worse))
            break;
    }
    return best;
}

/* An exchange saves passes of the rush, which are no guess. So a plan that carries little else
 * stands to lose no more than the best fixed set's other passes. */
static double hedged(const struct plan *plan, const struct plan *fixed)
{
    if (!stages(plan))
        return plan->score;
    double hedge = IN_PLACE_HEDGE * plan->price.in_place;
    double exchanged = 2 * DUPLEX_PREFETCH_CROSSING * (double)plan->manner.exchanged;
    if (exchanged > plan->price.carried / 2)
        hedge = MIN(hedge, fixed->price.in_place - fixed->price.rushed) + FRICTION * plan->score;
    return plan->price.carried > 0 ? plan->score + hedge : INFINITY;
}

static struct plan plan_in_force(struct absences *absences)
{
    const struct lap *lap = absences->lap;
    if (absences->carriage->stages && bytes_in(lap, PART_STAGED))
        return plan_of(absences, SCHEDULE_KEPT, lap->manner);
    return plan_of(absences, SCHEDULE_IDLE, (struct manner){.cost = lap->manner.cost});
}

/* Leaves the absences as the plan has them. */
static struct plan choose(struct absences *absences)
{
    struct plan plan = plan_in_force(absences);
    bool is_needed = stages(&plan) == (plan.price.carried > 0);
    if (!absences->rush.length && plan.manner.exchanged) {
        is_needed = false;
        plan.score = INFINITY;
    }
    if (is_needed && fabs(plan.score - plan.manner.cost) < SAME_COST * plan.manner.cost)
        return plan;
    struct plan fixed = plan_of(absences, SCHEDULE_FIXED, (struct manner){0});
    if (absences->lap->keeps && is_needed && fixed.price.in_place > 0)
        return plan_of(absences, plan.outcome, plan.manner);
    struct plan best = absences->carriage->stages ? best_staging(absences) : fixed;
    best = hedged(&best, &fixed) < fixed.score ? best : fixed;
    plan = hedged(&best, &fixed) + CHANGE * plan.price.link < hedged(&plan, &fixed) ? best : plan;
    plan.manner.cost = plan.score;
    return plan_of(absences, plan.outcome, plan.manner);
}

/* The submitting thread moves nothing between cues, and what a cue has used leaves only at a later
 * one. */
static void set_pace(const struct absences *absences, bool rushes)
{
    const struct lap *lap = absences->lap;
    unsigned due = 0;
    struct touch *last = lap->touches;
    for (size_t first = 0, end; first < lap->touch_count; first = end) {
        unsigned slot = lap->touches[first].slot;
        bool is_cue = false;
        end = schedule_end_of_stop(lap, first);
        for (struct touch *touch = &lap->touches[first]; touch < &lap->touches[end]; touch++) {
            is_cue |= touch_is_staged(lap, touch);
            touch->rushed = rushes && rush_has(absences, slot);
        }
        if (!is_cue && slot < due)
            continue;
        /* The thread keeps only so many cues ahead, so one too many might let the GPU run dry. */
        if (slot + PROMPT_SLOTS / 2 < due)
            last->prompts = false;
        last = &lap->touches[first];
        last->prompts = !is_cue;
        due = slot + PROMPT_SLOTS;
    }
}

static void adopt(struct lap *lap, const struct absences *absences, bool keeps)
{
    for (struct cell *cell = lap->cells; cell < lap->cells + lap->cell_count && !keeps; cell++)
        cell->part = PART_RESIDENT;
    for (size_t i = 0; i < absences->count; i++) {
        const struct absence *absence = &absences->all[i];
        if (absence->whole) {
            lap->cells[absence->cell].part = absence->taken ? PART_IN_PLACE : PART_RESIDENT;
        } else if (absence->taken) {
            lap->cells[absence->cell].part = PART_STAGED;
            lap->touches[absence->after].leaves = true;
        }
    }
}

/* False if memory is short. End it in either case. */
static bool begin_review(struct absences *absences, const struct lap *lap,
                         const struct carriage *carriage)
{
    size_t most = lap->cell_count + lap->touch_count + 1;
    *absences = (struct absences){lap, carriage, prepare(lap), .count = 0};
    absences->all = reallocarray(NULL, most, sizeof *absences->all);
    absences->idle = reallocarray(NULL, most, sizeof(struct absence *));
    /* An exchange gains little, and sends out what would be reread if the next lap differed. A
     * part of decoding may look like a rush, but the rest wants the same weights. */
    if (carriage->overlaps && !lap->is_erratic && common_passes(lap) <= SAME_PASSES)
        absences->rush = rush_find(lap, absences->slots);
    return absences->all && absences->idle;
}

static void end_review(const struct absences *absences)
{
    free(absences->all);
    free(absences->idle);
}

static void note_price(struct lap *lap, struct price price)
{
    lap->cost = price.total + price.common;
    lap->moving = price.moving;
}

enum outcome schedule_review(struct lap *lap, const struct carriage *carriage)
{
    struct absences absences;
    struct plan plan = {SCHEDULE_IDLE, .score = 0};
    if (begin_review(&absences, lap, carriage)) {
        plan = choose(&absences);
        lap->manner = plan.manner;
        /* Its caution must not stand for a later lap that costs the same. */
        lap->manner.cost = lap->is_erratic || lap->is_padded ? 0 : lap->manner.cost;
        note_price(lap, plan.price);
    }
    if (plan.outcome != SCHEDULE_IDLE)
        adopt(lap, &absences, plan.outcome == SCHEDULE_KEPT);
    if (stages(&plan) && carriage->overlaps)
        set_pace(&absences, plan.manner.exchanged);
    end_review(&absences);
    return plan.outcome;
}

bool schedule_price(struct lap *lap, const struct carriage *carriage)
{
    struct absences absences;
    bool begun = begin_review(&absences, lap, carriage);
    if (begun)
        note_price(lap, plan_in_force(&absences).price);
    end_review(&absences);
    return begun;
}
