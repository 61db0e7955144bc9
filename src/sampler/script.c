#include "sampler/script.h"

#include "heap/index.h"

#include <stdlib.h>

/* So many stops with needs may go by unseen. */
#define NEAR 4

/* A cell that is needed this many times as often as the mean is taken for scratch. */
#define COMMON 4

/* What makes way for a copy is usually another, which leaves at once. So small batches would not
 * set the link going any sooner, and would take more calls. */
#define COPY_PART 2

/* A copy that seems to have been written is none for so many trips, and for this many times longer
 * if it is caught again within so few. */
#define FIRST_TERM 4
#define TERM_FACTOR 8
#define PROBATION 4

struct arrival {
    uint32_t staged : 31;
    uint32_t rushed : 1;
};

struct script *script_new(size_t staged, size_t needs, size_t stops)
{
    struct script *script = calloc(1, sizeof *script);
    if (!script)
        return NULL;
    script->staged = calloc(staged, sizeof *script->staged);
    script->window = calloc(staged, sizeof *script->window);
    script->wanted = calloc(staged, sizeof *script->wanted);
    script->needs = calloc(needs, sizeof *script->needs);
    script->arrivals = calloc(needs, sizeof *script->arrivals);
    script->stops = calloc(stops, sizeof *script->stops);
    if (script->staged && script->window && script->wanted && script->needs && script->arrivals &&
        script->stops)
        return script;
    script_free(script);
    return NULL;
}

void script_free(struct script *script)
{
    if (!script)
        return;
    free(script->staged);
    free(script->window);
    free(script->wanted);
    free(script->arrivals);
    free(script->moves);
    free(script->moved);
    free(script->needs);
    free(script->stops);
    free(script->entries);
    free(script);
}

struct entry {
    uint64_t word;
    uint32_t place;
};

static int by_word(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return a->word != b->word ? ORDER(a->word, b->word) : ORDER(a->place, b->place);
}

static void pass(struct script *script, const struct stop *stop)
{
    for (const struct need *need = &script->needs[stop->first];
         need < &script->needs[stop->first + stop->count]; need++)
        script->staged[need->staged].held = !need->leaves;
}

/* One lap shows what is held at the start of the next. */
static void list_arrivals(struct script *script)
{
    for (uint32_t i = 0; i < script->stop_count; i++)
        pass(script, &script->stops[i]);
    for (struct stop *stop = script->stops; stop < script->stops + script->stop_count; stop++) {
        stop->turn = script->turn_count;
        script->turn_count += stop->count > 0;
        stop->arrival = script->arrival_count;
        for (uint32_t i = stop->first; i < stop->first + stop->count; i++) {
            if (!script->staged[script->needs[i].staged].held)
                script->arrivals[script->arrival_count++] =
                    (struct arrival){script->needs[i].staged, stop->rushed};
        }
        pass(script, stop);
    }
}

bool script_index(struct script *script)
{
    size_t chunks = 1;
    for (uint32_t i = 0; i < script->staged_count; i++)
        chunks += script->staged[i].chunks;
    script->moves = calloc(chunks, sizeof *script->moves);
    script->moved = calloc(chunks, sizeof *script->moved);
    script->entries = calloc(script->stop_count, WORDS * sizeof *script->entries);
    if (!script->moves || !script->moved || !script->entries) {
        script_free(script);
        return false;
    }
    for (uint32_t i = 0; i < WORDS * script->stop_count; i++)
        script->entries[i] = (struct entry){script->stops[i / WORDS].words[i % WORDS], i / WORDS};
    qsort(script->entries, (size_t)WORDS * script->stop_count, sizeof *script->entries, by_word);
    for (uint32_t i = 0; i < script->need_count; i++)
        script->staged[script->needs[i].staged].needs++;
    list_arrivals(script);
    for (uint32_t i = 0; i < script->at; i++)
        pass(script, &script->stops[i]);
    script->at = (script->at + script->stop_count - 1) % script->stop_count;
    return true;
}

static uint64_t fingerprint(const struct script *script)
{
    const struct stop *end = script->stops + script->stop_count;
    uint64_t sum = 0;
    for (const struct stop *stop = script->stops, *before = end - 1; stop < end; before = stop++)
        sum += hash_word(hash_words(stop->words, sizeof stop->words) + stop->count,
                         before->words[WORD_EXACT]);
    return sum;
}

bool script_same(const struct script *a, const struct script *b)
{
    return a->staged_count == b->staged_count && a->arrival_count == b->arrival_count &&
           fingerprint(a) == fingerprint(b);
}

/* The first stop with this word, from a place on. */
static const struct entry *first_from(const struct script *script, uint64_t word, uint32_t place)
{
    size_t count = (size_t)WORDS * script->stop_count;
    size_t low = lower_bound(&(struct entry){word, place}, script->entries, count,
                             sizeof *script->entries, by_word);
    return low < count && script->entries[low].word == word ? &script->entries[low] : NULL;
}

/* An allocator may hand a layer other scratch in each lap, so launches that agree on a far place by
 * that alone are no evidence. */
static bool is_common(const struct script *script, uint32_t place)
{
    const struct stop *stop = &script->stops[place];
    uint32_t named = script->needs[stop->first + stop->named].staged;
    return (uint64_t)script->staged[named].needs * script->staged_count >
           (uint64_t)COMMON * script->need_count;
}

/* How many stops lie between this one and the nearest that the launch names. Its scratch names a
 * stop near any place, which must not hide the one that its weights name. */
static uint32_t distance_after(const struct script *script, uint32_t place, const struct sign *sign)
{
    bool is_loose = sign->rereads && !first_from(script, sign->subject, 0);
    uint32_t stops = script->stop_count, next = (place + 1) % stops;
    uint32_t nearest = UINT32_MAX, surest = UINT32_MAX;
    for (size_t i = 0; i < sign->count; i++) {
        uint64_t word =
            is_loose ? sign->pointers[i] : script_word(sign->subject, sign->pointers[i]);
        const struct entry *entry = first_from(script, word, next);
        if (!entry && !(entry = first_from(script, word, 0)))
            continue;
        uint32_t distance = (entry->place + stops - next) % stops;
        nearest = MIN(nearest, distance);
        if (script->stops[entry->place].count && !is_common(script, entry->place))
            surest = MIN(surest, distance);
    }
    return surest != UINT32_MAX ? surest : nearest;
}

/* The nearest stop that a launch names, after some place. */
struct match {
    uint32_t place;
    uint32_t skipped; /* stops with needs, in between. UINT32_MAX if it names none */
};

static struct match match_after(const struct script *script, uint32_t from, const struct sign *sign)
{
    uint32_t distance = distance_after(script, from, sign);
    if (distance == UINT32_MAX)
        return (struct match){from, UINT32_MAX};
    uint32_t next = (from + 1) % script->stop_count, place = (next + distance) % script->stop_count;
    uint32_t round = place < next ? script->turn_count : 0;
    return (struct match){place, script->stops[place].turn + round - script->stops[next].turn};
}

/* Every layer is given the same scratch, and such a launch fits a wrong place as well as the right
 * one. So it moves a stray on too, or a wrong place could be kept for ever. Stops with no needs are
 * mostly known by scratch, which may be elsewhere in this lap, so they say nothing of the place. */
const struct stop *script_advance(struct script *script, const struct sign *sign)
{
    struct match match = match_after(script, script->at, sign);
    bool has_needs = script->stops[match.place].count, is_far = match.skipped > NEAR;
    /* A list's launches are given the same pointers over and over. */
    if (match.skipped == UINT32_MAX || (!has_needs && match.skipped) ||
        (is_far && !sign->rereads && subject_is_list(sign->subject)))
        return NULL;
    uint32_t place = match.place;
    if (has_needs) {
        struct match rival = script->stray ? match_after(script, script->stray - 1, sign) : match;
        if (is_far && rival.skipped > NEAR && is_common(script, place))
            return NULL;
        rival = rival.skipped > NEAR ? match : rival;
        place = is_far ? rival.place : place;
        script->stray = rival.place == place && rival.skipped <= NEAR ? 0 : rival.place + 1;
        if (rival.skipped > NEAR)
            return NULL;
    }
    do {
        script->at = (script->at + 1) % script->stop_count;
        pass(script, &script->stops[script->at]);
    } while (script->at != place);
    return &script->stops[place];
}

uint64_t script_present(const struct range *range, size_t first, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = first; i < first + count; i++)
        bytes += range->chunks[i].tier == TIER_HBM ? chunk_size(range, i) : 0;
    return bytes;
}

/* A cell's chunks, as they are now. There are none if it is gone, or may not move. */
struct whereabouts {
    struct range *range;
    size_t first, count;
};

static void admit(struct script *script, struct staged *staged)
{
    if (!staged->in_window)
        script->window[script->window_count++] = (uint32_t)(staged - script->staged);
    staged->in_window = true;
}

/* A script's cells in order of address, or null. */
static struct entry *list_by_address(const struct script *script)
{
    struct entry *cells = calloc(script->staged_count, sizeof *cells);
    for (uint32_t i = 0; cells && i < script->staged_count; i++)
        cells[i] = (struct entry){script->staged[i].address, i};
    if (cells)
        qsort(cells, script->staged_count, sizeof *cells, by_word);
    return cells;
}

static void inherit_cell(struct staged *cell, struct staged was)
{
    was.needs = cell->needs;
    was.written = cell->written;
    was.held = cell->held;
    was.in_window = false;
    was.chosen = 0;
    *cell = was;
}

bool script_inherit(struct script *script, const struct script *last)
{
    uint32_t count = script->staged_count, *heirs = calloc(count, sizeof *heirs);
    struct entry *own = list_by_address(script), *theirs = list_by_address(last);
    bool is_same = heirs && own && theirs && count == last->staged_count;
    for (uint32_t i = 0; is_same && i < count; i++) {
        is_same = own[i].word == theirs[i].word &&
                  script->staged[own[i].place].chunks == last->staged[theirs[i].place].chunks;
        heirs[theirs[i].place] = own[i].place;
    }
    for (uint32_t i = 0; is_same && i < count; i++)
        inherit_cell(&script->staged[heirs[i]], last->staged[i]);
    for (uint32_t i = 0; is_same && i < last->window_count; i++)
        admit(script, &script->staged[heirs[last->window[i]]]);
    free(heirs);
    free(own);
    free(theirs);
    return is_same;
}

static struct whereabouts look_up(struct script *script, const struct device *device,
                                  struct staged *staged)
{
    const struct allocation *allocation = index_find_pooled(staged->address);
    struct range *range = allocation ? allocation->range : NULL;
    staged->present = staged->missing = 0;
    if (!range || range->device != device || range->engine != script->engine ||
        !range_may_stage(range))
        return (struct whereabouts){0};
    size_t first = allocation_offset(allocation, staged->address) / range->chunk_bytes;
    size_t count = MIN(staged->chunks, range->chunk_count - first);
    staged->present = script_present(range, first, count);
    staged->missing = MIN(chunk_offset(range, count), range->bytes - chunk_offset(range, first)) -
                      staged->present;
    if (staged->present)
        admit(script, staged);
    return (struct whereabouts){range, first, count};
}

void script_survey(struct script *script, const struct device *device)
{
    for (uint32_t i = 0; i < script->staged_count; i++)
        look_up(script, device, &script->staged[i]);
}

struct readiness script_use(struct script *script, const struct device *device, uint64_t turn)
{
    const struct stop *stop = &script->stops[script->at];
    struct readiness found = {0};
    for (uint32_t i = stop->first; i < stop->first + stop->count; i++) {
        struct staged *staged = &script->staged[script->needs[i].staged];
        look_up(script, device, staged);
        staged->used = turn;
        staged->unused = false;
        found.missing += staged->missing;
        found.fetched = MAX(found.fetched, staged->fetched);
    }
    return found;
}

static uint64_t bytes_that_may_leave(const struct script *script, const struct staged *staged)
{
    bool stays =
        staged->held || staged->used > script->finished || staged->chosen == script->choices;
    return stays ? 0 : staged->present;
}

/* False if there is no room for it. */
static bool want(struct script *script, uint32_t index, uint64_t *spare)
{
    struct staged *staged = &script->staged[index];
    uint64_t bytes = staged->missing + bytes_that_may_leave(script, staged);
    if (staged->chosen == script->choices)
        return true;
    if (bytes > *spare)
        return false;
    *spare -= bytes;
    staged->chosen = script->choices;
    if (staged->missing)
        script->wanted[script->wanted_count++] = index;
    return true;
}

/* Drops from the window what has left it. Returns the bytes that may leave. */
static uint64_t tidy_window(struct script *script)
{
    uint64_t bytes = 0;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < script->window_count; i++) {
        struct staged *staged = &script->staged[script->window[i]];
        bytes += bytes_that_may_leave(script, staged);
        staged->in_window = staged->present;
        if (staged->in_window)
            script->window[kept++] = script->window[i];
    }
    script->window_count = kept;
    return bytes;
}

static bool adjoin(const struct script *script, uint32_t first, uint32_t second)
{
    const struct staged *staged = &script->staged[first];
    return staged->address + staged->present + staged->missing == script->staged[second].address;
}

/* Each run of neighbours costs the same calls, so one that is cut short waits for more room, unless
 * the link would then have nothing to do. */
static void put_off_last_run(struct script *script, uint32_t refused, uint32_t urgent)
{
    uint32_t count = script->wanted_count;
    for (; count > urgent && adjoin(script, script->wanted[count - 1], refused); count--)
        refused = script->wanted[count - 1];
    script->wanted_count = count ? count : script->wanted_count;
}

bool script_choose(struct script *script, uint64_t room, uint64_t finished)
{
    const struct stop *stop = &script->stops[script->at];
    script->choices++;
    script->finished = finished;
    script->wanted_count = script->next_wanted = script->next_leaver = 0;
    uint64_t spare = room + tidy_window(script);
    bool fits = true;
    for (uint32_t i = stop->first; fits && i < stop->first + stop->count; i++)
        fits = want(script, script->needs[i].staged, &spare);
    for (uint32_t i = 0, urgent = script->wanted_count; fits && i < script->arrival_count; i++) {
        struct arrival next = script->arrivals[(stop->arrival + i) % script->arrival_count];
        if (stop->rushed && !next.rushed)
            break;
        fits = want(script, next.staged, &spare);
        if (!fits && script_overlaps(script) && !stop->rests)
            put_off_last_run(script, next.staged, urgent);
    }
    return script->wanted_count;
}

/* A chunk is `chosen` at most once, even if two addresses now lead to it. Returns the bytes. */
static uint64_t list_cell(struct script *script, const struct device *device, uint32_t index,
                          enum tier to, size_t *count)
{
    struct whereabouts found = look_up(script, device, &script->staged[index]);
    uint64_t bytes = 0;
    for (size_t i = found.first; i < found.first + found.count; i++) {
        struct chunk *chunk = &found.range->chunks[i];
        if (chunk->chosen || (chunk->tier == TIER_HBM) == (to == TIER_HBM))
            continue;
        chunk->chosen = true;
        bytes += chunk_size(found.range, i);
        script->moved[*count] = index;
        script->moves[(*count)++] =
            (struct move){found.range, i, to, .copy = staged_is_copied(&script->staged[index])};
    }
    return bytes;
}

size_t script_batch(struct script *script, const struct device *device, uint64_t room,
                    uint64_t most)
{
    size_t count = 0;
    uint64_t incoming = 0;
    for (uint64_t counted = 0; script->next_wanted < script->wanted_count && counted < most;) {
        uint32_t index = script->wanted[script->next_wanted++];
        uint64_t bytes = list_cell(script, device, index, TIER_HBM, &count);
        incoming += bytes;
        counted += staged_is_copied(&script->staged[index]) ? bytes / COPY_PART : bytes;
    }
    for (bool in_run = false; script->next_leaver < script->window_count; script->next_leaver++) {
        const uint32_t *next = &script->window[script->next_leaver];
        if (room >= incoming &&
            !(in_run && room < incoming + MAX(most, incoming) && adjoin(script, next[-1], *next)))
            break;
        bool leaves = bytes_that_may_leave(script, &script->staged[*next]);
        room += leaves ? list_cell(script, device, *next, TIER_HOST, &count) : 0;
        in_run = leaves && script_overlaps(script);
    }
    for (const struct move *move = script->moves; move < script->moves + count; move++)
        move->range->chunks[move->chunk].chosen = false;
    return count;
}

void script_moved(struct script *script, size_t count, uint64_t batch)
{
    for (size_t i = 0; i < count; i++) {
        const struct move *move = &script->moves[i];
        struct staged *staged = &script->staged[script->moved[i]];
        uint64_t bytes = chunk_size(move->range, move->chunk);
        if (move->done && move->to == TIER_HBM) {
            staged->present += bytes;
            staged->missing -= bytes;
            staged->trips += staged->fetched != batch;
            staged->fetched = batch;
            staged->unused = true;
            admit(script, staged);
        } else if (move->done) {
            staged->present -= bytes;
            staged->missing += bytes;
            staged->dropped_before =
                staged->dropped == batch ? staged->dropped_before : staged->dropped;
            staged->dropped = batch;
        }
    }
}

/* A stream can be slow for other reasons, so it takes twice running. In a long job even that
 * befalls every cell sooner or later, so it is not held against one for good. */
void script_suspect_writes(struct script *script, uint64_t batch)
{
    for (struct staged *each = script->staged; each < script->staged + script->staged_count;
         each++) {
        if (each->dropped != batch)
            continue;
        if (each->suspected && each->suspected == each->dropped_before && staged_is_copied(each)) {
            bool again = each->term && each->trips <= each->cleared_at + PROBATION;
            each->term = again ? TERM_FACTOR * each->term : FIRST_TERM;
            each->cleared_at = each->trips + each->term;
        }
        each->suspected = batch;
    }
}
