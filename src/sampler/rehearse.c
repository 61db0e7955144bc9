#include "sampler/rehearse.h"

#include "base/options.h"
#include "policy/contest.h"
#include "sampler/draft.h"
#include "sampler/faults.h"
#include "sampler/habits.h"
#include "sampler/history.h"
#include "sampler/model.h"
#include "sampler/places.h"
#include "sampler/spread.h"
#include "sampler/stage.h"
#include "sampler/tables.h"
#include "sampler/trail.h"
#include "tiers/hbm.h"
#include "tiers/tier.h"

/* Reviews may take this small a part of one core, and the second once so many laps have agreed. */
#define REST_PER_WORK 15
#define SETTLED_REST_PER_WORK 200
#define SETTLING_LAPS 2

/* After a change, there is another review once this part of a lap is new. */
#define NEWS_PART 4

/* A change that takes less than this part of a lap to make leaves the schedule the same one. */
#define SLIGHT_PART 16

/* A lap that lacks this part of the last one is passed over, for so many laps. */
#define SHORT_PART 16
#define PASSING_LAPS 2

/* A set that saves a smaller share of an erratic lap may only suit the shapes that it happened to
 * have. */
#define ERRATIC_SAVING 0.15

/* Heat finds the resident set of a shorter loop as quickly, and by less guesswork. */
#define LEAST_FIXED_REREADINGS 32

/* With this part of the card free, heat has more to say than a fixed schedule. */
#define FREE_PART 32

/* Heat takes over once no cue has come for this long, beyond the time of a lap. */
#define QUIET SECOND

/* Under a fixed set, one rest of the sampler's counts for at most this part of that. */
#define REST_PART 4

/* After staging that did not pay, or could not be set up. It doubles each time. */
#define FIRST_REST SECOND
#define MOST_DOUBLINGS 9

static struct director {
    uint64_t next_review, soonest_review; /* the second is for a new rereader */
    uint64_t due;                /* or sooner, if there are new rereaders: a place on the trail */
    uint64_t rereaders, mishaps; /* habits' counts of them */
    unsigned setbacks;
    bool has_settled;
    uint64_t agreed_since, short_since; /* places on the trail, or 0 */
    uint64_t length, short_length;      /* on it, of the last lap reviewed and of that short one */
    enum say say;
    struct manner manner;
    size_t touches, launches; /* of the last lap that was reviewed */
    double rate;              /* of what is spilled */
    uint64_t fixed_at;        /* on the trail */
    uint64_t fixed_until, looked_at;
    uint64_t quiet;     /* for which a fixed set may go unused */
    uint64_t heard_end; /* of the trail, when that was last looked at */
    uint64_t explained; /* by the fixed schedule: see schedule_explained */
    struct history history;
    struct contest contest;
    struct survey present, champion; /* that the contest's schedules were made from */
} directors[MAX_DEVICES];

/* The managed engine stages by way of the host. That leaves data there which would otherwise be in
 * a faster tier, so it is judged by the rate from before. */
static struct carriage carriage_of(const struct survey *survey, struct device *device)
{
    const struct rates *rates = &model_of(device)->rates;
    bool managed = survey->engine == &managed_engine;
    double *rate = &directors[device->ordinal].rate;
    if (!managed || !stage_script(device) || tier_count == TIER_HOST + 1)
        *rate = model_spilled_rate(device);
    struct carriage carriage = schedule_carriage(&(struct haulage){
        managed, device->capacity, device->chunk_bytes, *rate, rates->link, rates->hbm});
    carriage.stages = !managed || device->held[TIER_HOST] ||
                      tier_room(device, TIER_HOST) >= device_spilled(device);
    return carriage;
}

/* Staging keeps the link busy, and sends out what has just been used. */
bool rehearse_is_allowed(const struct device *device)
{
    const struct options *options = options_get();
    return options->policy == POLICY_AUTO && device_spilled(device) && device->context &&
           !tables_outrank_schedules(device) && !options->demote_after && !options->promote_after &&
           (!options->move_rate ||
            (double)options->move_rate >= STAGING_RATE * model_of(device)->rates.link);
}

static void stand_down(struct device *device, const char *reason)
{
    struct director *director = &directors[device->ordinal];
    stage_set(device, NULL);
    places_leave(device, reason);
    director->say = SAY_HEAT;
    director->contest = (struct contest){0};
    survey_end(&director->present);
    survey_end(&director->champion);
}

static void give_up(struct device *device)
{
    struct director *director = &directors[device->ordinal];
    stand_down(device, "staging-failed");
    director->next_review = director->soonest_review =
        wall_now() + (FIRST_REST << director->setbacks);
    director->setbacks = MIN(director->setbacks + 1, MOST_DOUBLINGS);
}

static uint64_t length_of(const struct survey *survey)
{
    return survey->to - survey->from;
}

/* For how many laps something has held at each review. Several reviews may see much the same lap.
 */
static uint64_t laps_running(uint64_t *since, bool holds, const struct survey *survey)
{
    *since = !holds ? 0 : *since ? *since : survey->to;
    return holds ? (survey->to - *since) / length_of(survey) : 0;
}

static bool falls_short(uint64_t count, uint64_t before)
{
    return count < before - before / SHORT_PART;
}

/* The launches last seen may be an inner loop of the one that is scheduled, or have gaps. Touches
 * alone also go by guesses, and launches alone by what falls between laps. A fixed set is kept
 * through a step of other shapes too: a short one's would leave out what the next long one uses. */
static bool is_short_lap(const struct director *director, const struct survey *survey)
{
    /* A script that lacked a single layer would leave it to be reread in place. */
    if (director->say != SAY_HEAT && survey->launches < director->launches &&
        trail_has_gap_since(survey->from))
        return true;
    if (!falls_short(survey->lap.touch_count, director->touches))
        return false;
    /* Heat has the say whenever the driver needs room, though such steps go on as before. */
    if (director->say == SAY_HEAT)
        return survey->lap.is_erratic && survey->rereadings >= LEAST_FIXED_REREADINGS;
    if (survey->rereadings >= LEAST_FIXED_REREADINGS && !survey_is_like(survey, &director->present))
        return director->say == SAY_FIXED;
    return falls_short(survey->launches, director->launches);
}

/* An inner loop goes round many times in one step, so the wait is at least a scheduled lap. It
 * begins again for a lap that is far shorter than those that have been waited out. */
static bool is_passing(struct director *director, const struct survey *survey)
{
    bool is_short = is_short_lap(director, survey);
    if (!is_short || !director->short_since || 2 * length_of(survey) < director->short_length) {
        director->short_since = is_short ? survey->to : 0;
        director->short_length = length_of(survey);
    }
    uint64_t wait = MAX(PASSING_LAPS * length_of(survey), director->length);
    if (is_short && survey->to - director->short_since < wait) {
        director->fixed_until = wall_now() + director->quiet;
        return true;
    }
    director->touches = survey->lap.touch_count;
    director->launches = survey->launches;
    director->length = length_of(survey);
    return false;
}

/* The script comes first, so that cues wait for the lock and the job leaves the link to us. */
static bool begin_staging(const struct survey *survey, struct device *device, struct script *script)
{
    stage_set(device, script);
    bool done = script && places_take(survey, device, "staged");
    directors[device->ordinal].say = SAY_STAGING;
    stage_set_cued(device);
    if (!done)
        give_up(device);
    return done;
}

static double promise_of(const struct director *director, const struct survey *survey)
{
    return survey->lap.cost / director->rate;
}

static void stage_anew(struct survey *survey, struct device *device)
{
    struct director *director = &directors[device->ordinal];
    bool is_slight = director->contest.present.promised > 0 &&
                     SLIGHT_PART * places_seconds(survey, device) < promise_of(director, survey);
    bool is_cut = places_cut_handles(survey, device);
    if (!begin_staging(survey, device, is_cut ? draft_script(survey, device) : NULL))
        return;
    if (!is_slight && contest_enter(&director->contest, promise_of(director, survey)))
        survey_hand_over(&director->present, &director->champion);
    survey_hand_over(survey, &director->present);
}

/* The same chunks are staged, perhaps for other launches. */
static void stage_alike(struct survey *survey, struct device *device)
{
    struct script *script = draft_script(survey, device);
    const struct script *present = stage_script(device);
    if (script && present && !script_same(script, present)) {
        stage_amend(device, script);
        survey_hand_over(survey, &directors[device->ordinal].present);
    } else {
        script_free(script);
    }
}

static void go_back(struct survey *survey, struct device *device)
{
    struct director *director = &directors[device->ordinal];
    survey_copy_parts(&director->champion, survey);
    director->manner = director->champion.lap.manner;
    contest_go_back(&director->contest);
    survey_hand_over(&director->champion, &director->present);
    begin_staging(survey, device, draft_script(&director->present, device));
}

static bool may_fix(struct device *device)
{
    return rehearse_is_allowed(device) && !hbm_deficit(device) &&
           (directors[device->ordinal].explained || !faults_are_steering());
}

/* Returns whether placement has changed. */
static bool fix(struct survey *survey, struct device *device, enum outcome outcome)
{
    struct director *director = &directors[device->ordinal];
    director->explained = schedule_explained(&survey->lap, director->explained);
    if (stage_script(device))
        stand_down(device, "staging-ended");
    if (survey->rereadings < LEAST_FIXED_REREADINGS || !may_fix(device))
        return false;
    if (outcome == SCHEDULE_FIXED &&
        !(places_cut_handles(survey, device) && places_take(survey, device, "loop"))) {
        give_up(device);
        return true;
    }
    if (outcome == SCHEDULE_FIXED || director->say != SAY_FIXED)
        director->fixed_at = survey->to;
    director->say = SAY_FIXED;
    director->quiet = QUIET + (uint64_t)(2 * promise_of(director, survey) * SECOND);
    director->fixed_until = MAX(wall_now(), director->next_review) + director->quiet;
    survey_hand_over(survey, &director->present);
    return outcome == SCHEDULE_FIXED;
}

static void rest(struct director *director, uint64_t began, uint64_t agreed_laps)
{
    director->has_settled = agreed_laps >= SETTLING_LAPS;
    uint64_t part = director->has_settled ? SETTLED_REST_PER_WORK : REST_PER_WORK;
    uint64_t now = wall_now(), worked = thread_time() - began;
    director->next_review = now + part * worked;
    director->soonest_review = now + REST_PER_WORK * worked;
}

/* Under a fixed set no laps are measured, so the trail counts them. */
static unsigned laps_lasted(const struct director *director, const struct survey *survey)
{
    if (director->say != SAY_FIXED)
        return director->contest.present.count;
    return (unsigned)((survey->to - director->fixed_at) / length_of(survey));
}

static bool may_challenge(const struct survey *survey, struct device *device, double as_it_is)
{
    struct director *director = &directors[device->ordinal];
    double promised = promise_of(director, survey), setting_up = places_seconds(survey, device);
    unsigned lasted = laps_lasted(director, survey);
    if (director->say == SAY_FIXED && contest_is_early(as_it_is, promised, lasted, setting_up)) {
        director->agreed_since = 0; /* so that it is soon asked again */
        return false;
    }
    return contest_admits(&director->contest, promised) &&
           contest_repays(as_it_is, promised, lasted, setting_up);
}

/* A prediction alone does not unseat a schedule whose laps have been measured. */
static enum outcome choose(struct survey *survey, struct device *device)
{
    struct director *director = &directors[device->ordinal];
    struct carriage carriage = carriage_of(survey, device);
    survey->lap.manner = director->manner;
    survey->lap.submitting = spread_pace(device) * survey->paced * director->rate;
    if (stage_script(device))
        survey_mend(survey);
    bool is_held = director->say == SAY_FIXED &&
                   (survey->lap.is_erratic || survey_is_like(survey, &director->present));
    if (is_held && !survey->lap.is_erratic)
        survey_keep_used(&director->present, survey, less_or_zero(wall_now(), director->quiet));
    bool is_contested =
        (stage_script(device) || is_held) && schedule_price(&survey->lap, &carriage);
    double as_it_is = contest_present_lap(&director->contest, promise_of(director, survey));
    enum outcome outcome = schedule_review(&survey->lap, &carriage);
    double promised = promise_of(director, survey);
    bool is_chance =
        is_held && survey->lap.is_erratic && promised > (1 - ERRATIC_SAVING) * as_it_is;
    if (!is_contested || outcome < SCHEDULE_FIXED ||
        (!is_chance && may_challenge(survey, device, as_it_is)))
        return outcome;
    survey_find_parts(survey);
    if (stage_script(device))
        survey_mend(survey);
    survey->lap.manner = director->manner;
    survey->lap.keeps = true;
    return schedule_review(&survey->lap, &carriage);
}

/* Returns whether placement has changed. */
static bool decide(struct survey *survey, struct device *device, uint64_t began)
{
    struct director *director = &directors[device->ordinal];
    if (!survey_is_like(survey, &director->present))
        director->contest = (struct contest){0};
    history_apply(&director->history, survey);
    enum outcome outcome = choose(survey, device);
    bool is_lost = director->contest.is_lost;
    bool is_new = outcome != SCHEDULE_KEPT || places_differ(survey);
    bool is_barred = is_new && contest_bars(&director->contest, promise_of(director, survey));
    bool agrees = !is_lost && (is_barred || outcome < SCHEDULE_FIXED);
    rest(director, began, laps_running(&director->agreed_since, agrees, survey));
    director->due += length_of(survey) / (agrees ? 1 : NEWS_PART);
    if (is_lost)
        go_back(survey, device);
    if (is_lost || is_barred)
        return is_lost;
    director->manner = survey->lap.manner;
    if (outcome == SCHEDULE_IDLE || outcome == SCHEDULE_FIXED)
        is_new = fix(survey, device, outcome);
    else
        (is_new ? stage_anew : stage_alike)(survey, device);
    director->history.was_replaced |= is_new && outcome >= SCHEDULE_FIXED;
    return is_new;
}

static bool review(struct device *device)
{
    struct director *director = &directors[device->ordinal];
    uint64_t began = thread_time();
    struct survey survey;
    bool changed = false;
    if (survey_take(&survey, device) && !is_passing(director, &survey)) {
        changed = decide(&survey, device, began);
    } else {
        director->agreed_since = 0;
        rest(director, began, 0);
    }
    survey_end(&survey);
    return changed;
}

static void take_lap(struct director *director, double seconds)
{
    contest_time(&director->contest, seconds);
    /* The verdict on a challenger, or the turn of one that had to wait. */
    if (director->contest.present.count == CONTEST_LAPS || director->contest.is_lost)
        director->next_review = director->due = 0;
}

static void follow_staging(struct device *device, bool urgent)
{
    struct director *director = &directors[device->ordinal];
    struct progress progress = stage_progress(device);
    if (progress.moves)
        model_learn(device, progress.costs, progress.moves, progress.bytes);
    if (progress.lap > 0)
        take_lap(director, progress.lap);
    uint64_t quiet = QUIET + (uint64_t)(stage_script(device)->in_place * SECOND);
    bool goes_on = !urgent && wall_now() < progress.cued_at + quiet && !hbm_deficit(device);
    director->say = goes_on ? SAY_STAGING : SAY_HEAT;
    if (!goes_on)
        director->contest = (struct contest){0};
    if (!rehearse_is_allowed(device))
        stand_down(device, "staging-ended");
    else if (progress.failed)
        give_up(device);
    else if (!goes_on)
        stage_pause(device);
}

/* The sampler's own rest is no sign that the loop has stopped, nor is a lap that is slow to come
 * round to its review. */
static void follow_fixed_set(struct director *director)
{
    uint64_t now = wall_now();
    if (director->say == SAY_FIXED) {
        director->fixed_until += less_or_zero(now - director->looked_at, QUIET / REST_PART);
        if (director->heard_end != trail_end() && trail_end() < director->due)
            director->fixed_until = MAX(director->fixed_until, now + director->quiet);
    }
    director->looked_at = now;
    director->heard_end = trail_end();
}

static bool is_due(const struct director *director)
{
    uint64_t now = wall_now();
    if (director->rereaders != habits_rereaders())
        return now >= MIN(director->next_review, director->soonest_review);
    return director->rereaders && now >= director->next_review &&
           (trail_end() >= director->due || director->mishaps != habits_mishaps());
}

bool rehearse_device(struct device *device, bool urgent)
{
    struct director *director = &directors[device->ordinal];
    follow_fixed_set(director);
    if (stage_script(device)) {
        follow_staging(device, urgent);
        if (!stage_script(device))
            return true;
    } else if (director->say == SAY_FIXED &&
               (urgent || wall_now() >= director->fixed_until || !may_fix(device) ||
                hbm_tier.room(device) > device->capacity / FREE_PART)) {
        director->say = SAY_HEAT;
    }
    if (urgent || !is_due(director) || !rehearse_is_allowed(device) || hbm_deficit(device) ||
        !engine_of(device)->may_move())
        return false;
    director->rereaders = habits_rereaders();
    director->mishaps = habits_mishaps();
    director->due = trail_end() + 1;
    return review(device);
}

bool rehearse_is_learning(const struct device *device)
{
    const struct director *director = &directors[device->ordinal];
    return director->say != SAY_HEAT && !director->has_settled;
}

enum say rehearse_say(const struct device *device)
{
    const struct director *director = &directors[device->ordinal];
    return director->say == SAY_FIXED && director->explained ? SAY_STAGING : director->say;
}

/* In training, heat is a poor guide to which chunks are alike. */
bool rehearse_allows_spreading(const struct device *device)
{
    const struct director *director = &directors[device->ordinal];
    const struct lap *lap = &director->present.lap;
    return director->say == SAY_HEAT ||
           (director->say == SAY_FIXED && !lap->trains && !lap->is_erratic);
}
