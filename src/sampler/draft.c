#include "sampler/draft.h"

#include "sampler/habits.h"
#include "sampler/model.h"
#include "sampler/stage.h"

#include <stdlib.h>

/* A stop with fewer, over all its staged chunks, could fail an audit and be just as predicted. */
#define AUDITED_PASSES 1.75

#define NAMES 65521

/* A stop is named by its first staged cell, unless another is needed this many times as seldom. */
#define RARER 2

/* Launches between two cues that make a rest. */
#define LEAST_REST 256

/* Without staging, the window's worth of its chunks would be resident. */
static double in_place_seconds(const struct cell *cell, double passes, double away,
                               const struct rates *rates)
{
    double off_card = cell->part == PART_STAGED ? away : cell->part == PART_IN_PLACE;
    return passes * (double)cell->bytes * (off_card / rates->link + (1 - off_card) / rates->hbm);
}

/* Whether staging would pay even if no launch reread anything. */
static bool is_sure(const struct lap *lap)
{
    double away = schedule_share_away(lap), saved = 0;
    for (const struct touch *touch = lap->touches; touch < lap->touches + lap->touch_count;
         touch++) {
        if (touch_is_staged(lap, touch))
            saved += (away * MIN(touch->passes, 1) - AUDITED_PASSES * touch->leaves) *
                     (double)lap->cells[touch->cell].bytes;
    }
    return saved > 0;
}

struct drafting {
    struct script *script;
    double away;
    struct rates rates;
    bool names[NAMES]; /* by the hash of a stop's exact word */
    bool kinds[NAMES];
    struct tally {
        uint32_t number; /* its place among the staged ones, from 1, once it has one */
        uint32_t needs;
    } cells[];
};

static const struct reach *reach_of(const struct survey *survey, const struct touch *touch)
{
    return &survey->reaches[survey->sources[touch - survey->touches]];
}

static void add_need(const struct survey *survey, const struct touch *touch, struct tally *tally,
                     struct script *script)
{
    const struct site *site = &survey->sites[touch->cell];
    if (!tally->number) {
        script->staged[script->staged_count] = (struct staged){
            site->address, site->chunks, .written = survey->lap.cells[touch->cell].written};
        tally->number = ++script->staged_count;
    }
    script->needs[script->need_count++] = (struct need){tally->number - 1, touch->leaves};
}

static void name_stop(struct stop *stop, const struct reach *reach)
{
    stop->words[WORD_EXACT] = script_word(reach->subject, reach->address);
    stop->words[WORD_KIND] = reach->subject;
    bool is_loose = habits_rereads(reach->subject) && !subject_is_graph(reach->subject);
    stop->words[WORD_LOOSE] = is_loose ? reach->address : stop->words[WORD_EXACT];
}

/* Scratch that every layer shares would fit any place in the lap, and a layer's weights only one.
 * Null if none of the stop's touches is staged. */
static const struct touch *namesake(const struct lap *lap, size_t first, size_t end,
                                    const struct tally *cells)
{
    const struct touch *found = NULL;
    for (const struct touch *touch = &lap->touches[first]; touch < &lap->touches[end]; touch++) {
        if (touch_is_staged(lap, touch) &&
            (!found || RARER * cells[touch->cell].needs < cells[found->cell].needs))
            found = touch;
    }
    return found;
}

/* The stop's touches end at `end`. Its count is 0 if none of them is staged. */
static struct stop write_stop(const struct survey *survey, size_t first, size_t end,
                              struct drafting *drafting)
{
    const struct lap *lap = &survey->lap;
    struct stop stop = {.first = drafting->script->need_count};
    const struct touch *named = namesake(lap, first, end, drafting->cells);
    double surplus = 0; /* of its traffic in staged chunks, over what an audit needs */
    for (const struct touch *touch = &lap->touches[first]; touch < &lap->touches[end]; touch++) {
        const struct cell *cell = &lap->cells[touch->cell];
        stop.in_place += in_place_seconds(cell, touch->passes, drafting->away, &drafting->rates);
        if (!touch_is_staged(lap, touch))
            continue;
        surplus += (touch->passes - AUDITED_PASSES) * (double)cell->bytes;
        if (touch == named) {
            name_stop(&stop, reach_of(survey, touch));
            stop.named = stop.count;
        }
        stop.count++;
        add_need(survey, touch, &drafting->cells[touch->cell], drafting->script);
    }
    stop.rereads = surplus > 0;
    stop.prompts = lap->touches[first].prompts;
    stop.rushed = lap->touches[first].rushed;
    stop.launch = reach_of(survey, &lap->touches[first])->launch;
    return stop;
}

static bool *naming(struct drafting *drafting, const struct reach *reach)
{
    return &drafting->names[script_word(reach->subject, reach->address) % NAMES];
}

/* An allocator hands the same address to the same kind of launch at several points of a lap. A
 * launch that could so be taken for a stop becomes one, with no needs, to keep the place. */
static void write_stops(const struct survey *survey, struct drafting *drafting)
{
    const struct lap *lap = &survey->lap;
    struct script *script = drafting->script;
    /* A kind that the script lacked would be matched by its pointers alone. */
    for (const struct touch *touch = lap->touches; touch < lap->touches + lap->touch_count;
         touch++) {
        const struct reach *reach = reach_of(survey, touch);
        *naming(drafting, reach) |= !drafting->kinds[reach->subject % NAMES];
        drafting->kinds[reach->subject % NAMES] = true;
        drafting->cells[touch->cell].needs += touch_is_staged(lap, touch);
    }
    for (size_t first = 0, end; first < lap->touch_count; first = end) {
        end = schedule_end_of_stop(lap, first);
        const struct touch *named = namesake(lap, first, end, drafting->cells);
        if (named || lap->touches[first].prompts)
            *naming(drafting, reach_of(survey, named ? named : &lap->touches[first])) = true;
    }
    for (size_t first = 0, end; first < lap->touch_count; first = end) {
        end = schedule_end_of_stop(lap, first);
        struct stop stop = write_stop(survey, first, end, drafting);
        for (size_t i = first; i < end && !stop.words[WORD_KIND]; i++) {
            if (*naming(drafting, reach_of(survey, &lap->touches[i])))
                name_stop(&stop, reach_of(survey, &lap->touches[i]));
        }
        if (stop.words[WORD_KIND])
            script->stops[script->stop_count++] = stop;
        script->at = lap->touches[first].stop <= survey->latest ? script->stop_count : script->at;
        script->in_place += stop.in_place;
    }
}

static void find_rests(struct script *script, uint32_t launches)
{
    struct stop *before = NULL;
    for (uint32_t i = 0; i < 2 * script->stop_count; i++) {
        struct stop *stop = &script->stops[i % script->stop_count];
        if (!stop_is_cue(stop))
            continue;
        if (before)
            before->rests = (stop->launch - before->launch + launches - 1) % launches >= LEAST_REST;
        before = stop;
    }
}

/* The trail may be far behind the job, and the script in force is not. */
static void take_over_place(struct script *script, const struct script *present)
{
    const struct stop *last = &present->stops[present->at];
    int64_t likely = (int64_t)present->at * script->stop_count / present->stop_count;
    int64_t nearest = script->stop_count;
    for (uint32_t i = 0; i < script->stop_count; i++) {
        if (script->stops[i].words[WORD_EXACT] == last->words[WORD_EXACT] &&
            llabs(i - likely) < nearest) {
            nearest = llabs(i - likely);
            script->at = i + 1;
        }
    }
}

struct script *draft_script(const struct survey *survey, struct device *device)
{
    const struct lap *lap = &survey->lap;
    size_t needs = 0;
    for (size_t i = 0; i < lap->touch_count; i++)
        needs += touch_is_staged(lap, &lap->touches[i]);
    struct drafting *drafting =
        needs ? calloc(1, sizeof *drafting + lap->cell_count * sizeof *drafting->cells) : NULL;
    struct script *script =
        drafting ? script_new(MIN(needs, lap->cell_count), needs, survey->stops) : NULL;
    if (script) {
        drafting->script = script;
        drafting->away = schedule_share_away(lap);
        drafting->rates = model_of(device)->rates;
        script->link_rate = drafting->rates.link = model_spilled_rate(device);
        script->engine = survey->engine;
        script->is_sure = is_sure(lap);
        write_stops(survey, drafting);
        find_rests(script, survey->launches);
        if (stage_script(device))
            take_over_place(script, stage_script(device));
    }
    free(drafting);
    return script && script_index(script) ? script : NULL;
}
