#include "sampler/survey.h"

#include "base/deadline.h"
#include "sampler/habits.h"
#include "sampler/hints.h"
#include "sampler/model.h"
#include "sampler/trail.h"
#include "tiers/hbm.h"

#include <stdlib.h>

/* A loop with more is not staged. That is operands of 1,000 cards or more in a lap. */
#define MOST_TOUCHES (1 << 21)

/* A schedule is mended for up to this part of the room. */
#define MENDED_PART 32

/* Where steps keep differing, what was used this lately counts for more than an optimizer's state.
 */
#define LONG_STEPS_APART (10 * SECOND)
#define LONG_STEP_PASSES 3

/* More launches than this are another loop's, such as decoding. */
#define MOST_BETWEEN_STOPS 64

#define KNOWN_WORDS 65521

/* Of a lap's rereadings, the part that may be new while it is still the same loop. */
#define STRANGE_PART 3

/* A site equals any that overlaps it. */
static int by_place(const void *left, const void *right)
{
    const struct site *a = left, *b = right;
    if (a->range != b->range)
        return ORDER((uintptr_t)a->range, (uintptr_t)b->range);
    return (a->offset >= b->end) - (b->offset >= a->end);
}

/* Handles are mapped under either engine, and may be all that a job has. */
static const struct engine *chief_engine(const struct device *device)
{
    const struct range *range;
    uint64_t managed = 0, mapped = 0;
    DL_FOREACH (device->ranges, range)
        *(range_is_managed(range) ? &managed : &mapped) += range->bytes;
    return managed > mapped ? &managed_engine : &mapped_engine;
}

struct site survey_site(struct range *range, uint64_t offset, uint64_t end, CUdeviceptr address)
{
    uint32_t first = (uint32_t)(offset / range->chunk_bytes);
    uint32_t chunks = (uint32_t)howmany(end, range->chunk_bytes) - first;
    return (struct site){range, offset, end, first, chunks, address};
}

/* Returns how many there are, and lists them if there is a list. A whole handle has the cells that
 * it would have once it was cut up. */
static size_t cut_up(const struct survey *survey, struct range *range, struct site *sites)
{
    const struct device *device = range->device;
    uint64_t chunk_bytes = range_is_oversized(range) ? device->chunk_bytes : range->chunk_bytes;
    uint64_t most = survey->imagined_cell ? survey->imagined_cell
                                          : schedule_cell_bytes(device->capacity, chunk_bytes);
    size_t count = 0;
    for (uint64_t at = 0, end; at < range->bytes; at = end, count++) {
        size_t first = at / range->chunk_bytes, next = first + 1;
        end = MIN(at - at % most + most, range->bytes);
        while (chunk_offset(range, next) < end &&
               range->chunks[next].hint == range->chunks[first].hint)
            next++;
        end = MIN(end, chunk_offset(range, next));
        if (sites)
            sites[count] = survey_site(range, at, end, 0);
    }
    return count;
}

static bool may_schedule(const struct range *range)
{
    return range_may_stage(range) || (range_is_oversized(range) && range_may_move(range) &&
                                      !range->wanted && range->placed[TIER_HBM]);
}

static bool list_sites(struct survey *survey, const struct device *device)
{
    struct range *range;
    size_t most = 1;
    survey->engine = chief_engine(device);
    DL_FOREACH (device->ranges, range)
        most += cut_up(survey, range, NULL);
    survey->sites = calloc(most, sizeof *survey->sites);
    survey->lap.cells = calloc(most, sizeof *survey->lap.cells);
    if (!survey->sites || !survey->lap.cells)
        return false;
    DL_FOREACH (device->ranges, range) {
        if (range->engine == survey->engine && may_schedule(range) && model_heat(range))
            survey->lap.cell_count += cut_up(survey, range, survey->sites + survey->lap.cell_count);
    }
    qsort(survey->sites, survey->lap.cell_count, sizeof *survey->sites, by_place);
    return true;
}

void survey_find_parts(struct survey *survey)
{
    for (size_t i = 0; i < survey->lap.cell_count; i++) {
        const struct site *site = &survey->sites[i];
        struct cell *cell = &survey->lap.cells[i];
        uint64_t present = script_present(site->range, site->chunk, site->chunks);
        cell->part = present >= cell->bytes ? PART_RESIDENT : PART_IN_PLACE;
        if (site->range->heat[site->chunk].staged)
            cell->part = PART_STAGED;
    }
}

void survey_mend(struct survey *survey)
{
    struct lap *lap = &survey->lap;
    uint64_t bytes = 0;
    for (const struct touch *touch = lap->touches; touch < lap->touches + lap->touch_count;
         touch++) {
        struct cell *cell = &lap->cells[touch->cell];
        if (cell->part == PART_IN_PLACE && touch->passes > MISHAP_PASSES &&
            (bytes += cell->bytes) <= lap->room / MENDED_PART)
            cell->part = PART_RESIDENT;
    }
}

static void describe_cells(struct survey *survey, struct device *device)
{
    struct lap *lap = &survey->lap;
    lap->room = hbm_tier.room(device);
    for (size_t i = 0; i < lap->cell_count; i++) {
        const struct site *site = &survey->sites[i];
        lap->cells[i].bytes = site->end - site->offset;
        if (site->range->chunks[site->chunk].hint == HINT_HOT)
            lap->cells[i].other_passes = HINTED_HOT_PASSES;
        lap->room += site->offset ? 0 : site->range->placed[TIER_HBM];
    }
    survey_find_parts(survey);
}

static bool make_room_for_touch(struct survey *survey)
{
    if (survey->lap.touch_count < survey->touch_capacity)
        return true;
    size_t capacity = MAX(2 * survey->touch_capacity, 1024);
    if (capacity > MOST_TOUCHES)
        return false;
    struct touch *touches = reallocarray(survey->touches, capacity, sizeof *touches);
    survey->lap.touches = survey->touches = touches ? touches : survey->touches;
    uint32_t *sources = reallocarray(survey->sources, capacity, sizeof *sources);
    survey->sources = sources ? sources : survey->sources;
    survey->touch_capacity = touches && sources ? capacity : survey->touch_capacity;
    return touches && sources;
}

static bool add_reach(struct survey *survey, const struct reach *reach, uint32_t stop)
{
    struct piece piece = piece_before(index_find(reach->address), reach->address, reach->bytes);
    while (piece_next(&piece)) {
        uint64_t offset = allocation_offset(piece.allocation, piece.address);
        struct site *site = bsearch(&(struct site){piece.range, offset, .end = offset + 1},
                                    survey->sites, survey->lap.cell_count, sizeof *site, by_place);
        if (!site || piece.range->chunks[piece.chunk].hint != HINT_NONE)
            continue;
        piece.bytes = MIN(piece.end - piece.address, site->end - offset);
        uint32_t index = (uint32_t)(site - survey->sites);
        struct cell *cell = &survey->lap.cells[index];
        float passes = (float)(reach->passes * (double)piece.bytes / (double)cell->bytes);
        if (reach->earlier) {
            cell->other_passes = MAX(cell->other_passes, site->address ? 0 : passes / 2);
            continue;
        }
        if (!reach->cue) {
            cell->other_passes += passes;
            continue;
        }
        if (!make_room_for_touch(survey))
            return false;
        /* An allocation in a slab may begin within its chunk. */
        site->address =
            piece.address - MIN(offset - site->offset, piece.address - piece.allocation->address);
        survey->sources[survey->lap.touch_count] = (uint32_t)(reach - survey->reaches);
        survey->touches[survey->lap.touch_count++] = (struct touch){stop, index, .passes = passes};
    }
    return true;
}

/* The same launch, wherever the job happens to be, so that the same lap gets the same schedule. */
static size_t find_start(const struct reach *reaches, size_t count)
{
    size_t start = 0;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0, first = 0; i < count; i++) {
        uint64_t word = script_word(reaches[i].subject, reaches[i].address);
        first = reaches[i].launch == reaches[first].launch ? first : i;
        if (reaches[i].rereads && word < least) {
            least = word;
            start = first;
        }
    }
    return start;
}

static bool add_reaches(struct survey *survey)
{
    size_t count = survey->reach_count, in_lap = count, swept = 0, others = 0;
    while (in_lap && survey->reaches[in_lap - 1].earlier)
        in_lap--;
    if (!in_lap)
        return false;
    survey->from = survey->reaches->at;
    survey->to = survey->reaches[in_lap - 1].at + 1;
    survey->launches = survey->reaches[in_lap - 1].launch - survey->reaches->launch + 1;
    survey->lap.is_erratic = trail_is_erratic(survey->from, survey->to);
    size_t start = find_start(survey->reaches, in_lap);
    for (uint32_t i = 0, launch = 0; i < count; i++) {
        const struct reach *reach = &survey->reaches[i < in_lap ? (start + i) % in_lap : i];
        if (reach->cue && (!survey->stops || reach->launch != launch)) {
            bool follows = survey->stops && reach->launch > launch;
            survey->paced += follows ? MIN(reach->launch - launch, MOST_BETWEEN_STOPS) : 1;
            launch = reach->launch;
            survey->stops++;
        }
        survey->latest = start + i < in_lap ? survey->stops : survey->latest;
        survey->rereadings += reach->rereads;
        swept += reach->swept;
        survey->lap.trains |= subject_is_list(reach->subject) && habits_sweeps(reach->subject);
        others += reach->cue && !reach->swept;
        if (!add_reach(survey, reach, survey->stops))
            return false;
    }
    /* An optimizer alone may go round several times, and is no step. */
    survey->rereadings += others > swept ? swept : 0;
    return true;
}

bool survey_imagine(struct survey *survey, struct device *device, uint64_t cell_bytes,
                    uint32_t launches)
{
    *survey = (struct survey){.imagined_cell = cell_bytes};
    index_hold();
    survey->reaches = trail_lap(device, launches, &survey->reach_count);
    index_release();
    if (!survey->reaches || !list_sites(survey, device))
        return false;
    describe_cells(survey, device);
    index_hold();
    bool taken = add_reaches(survey);
    index_release();
    return taken;
}

/* What a short step leaves alone, the next long one may reread. */
static void keep_for_longer_steps(struct survey *survey)
{
    uint64_t since = less_or_zero(wall_now(), LONG_STEPS_APART);
    for (size_t i = 0; i < survey->lap.cell_count; i++) {
        const struct site *site = &survey->sites[i];
        struct cell *cell = &survey->lap.cells[i];
        if (!site->address && cell->part == PART_RESIDENT &&
            site->range->heat[site->chunk].used_at > since)
            cell->other_passes = MAX(cell->other_passes, LONG_STEP_PASSES);
    }
}

bool survey_take(struct survey *survey, struct device *device)
{
    bool taken = survey_imagine(survey, device, 0, 0);
    if (survey->lap.is_erratic)
        keep_for_longer_steps(survey);
    return taken;
}

void survey_end(struct survey *survey)
{
    free(survey->lap.cells);
    free(survey->sites);
    free(survey->touches);
    free(survey->reaches);
    free(survey->sources);
    *survey = (struct survey){0};
}

void survey_hand_over(struct survey *from, struct survey *to)
{
    survey_end(to);
    *to = *from;
    *from = (struct survey){0};
}

bool survey_is_like(const struct survey *survey, const struct survey *earlier)
{
    static bool known[KNOWN_WORDS];
    memset(known, 0, sizeof known);
    for (size_t i = 0; i < earlier->reach_count; i++) {
        const struct reach *reach = &earlier->reaches[i];
        known[reach->subject % KNOWN_WORDS] |= !reach->earlier;
        known[reach->address % KNOWN_WORDS] |= !reach->earlier;
    }
    size_t rereadings = 0, familiar = 0;
    for (size_t i = 0; i < survey->reach_count; i++) {
        const struct reach *reach = &survey->reaches[i];
        rereadings += reach->rereads;
        familiar += reach->rereads && known[reach->subject % KNOWN_WORDS] &&
                    known[reach->address % KNOWN_WORDS];
    }
    return earlier->reaches && familiar >= rereadings - rereadings / STRANGE_PART;
}

const struct site *survey_find(const struct site *sites, size_t count, const struct site *like)
{
    return count ? bsearch(like, sites, count, sizeof *sites, by_place) : NULL;
}

/* One stray pointer cuts an operand short for a lap, and no measured lap would show the loss. */
void survey_keep_used(const struct survey *earlier, struct survey *survey, uint64_t since)
{
    for (size_t i = 0; i < survey->lap.cell_count; i++) {
        const struct site *site = &survey->sites[i];
        struct cell *cell = &survey->lap.cells[i];
        if (site->address || cell->part != PART_RESIDENT ||
            site->range->heat[site->chunk].used_at < since)
            continue;
        const struct site *same = survey_find(earlier->sites, earlier->lap.cell_count, site);
        const struct cell *was = same ? &earlier->lap.cells[same - earlier->sites] : cell;
        float passes = was->passes + was->other_passes;
        survey->lap.is_padded |= passes > cell->other_passes;
        cell->other_passes = MAX(cell->other_passes, passes);
    }
}

/* A whole handle cannot leave in parts, and may have the address of an earlier range's record. */
void survey_copy_parts(const struct survey *earlier, struct survey *survey)
{
    survey_find_parts(survey);
    for (size_t i = 0; i < survey->lap.cell_count; i++) {
        const struct site *site =
            survey_find(earlier->sites, earlier->lap.cell_count, &survey->sites[i]);
        if (site && !range_is_oversized(survey->sites[i].range))
            survey->lap.cells[i].part = earlier->lap.cells[site - earlier->sites].part;
    }
}
