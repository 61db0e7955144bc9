#include "policy/review.h"

#include "policy/gaps.h"
#include "policy/planes.h"

#include <math.h>
#include <sys/param.h>

#define CLEARLY_HOTTER 3

/* One that is silent counts as unused below this part of the average rate. */
#define UNUSED_PART 8

/* The part of a chunk's changes that its kin do not share. */
#define OWN_CHANGES 0.125F

/* A chunk whose turn is next is worth this much of an average one. */
#define NEXT_WORTH 0.25F

/* Neighbours are weighed in the same census, this many chunks at a time. */
#define STRIPE 16

#define MANY_LAUNCHES 4

/* What a group's probes have shown since it was last weighed. */
struct finding {
    bool touched;
    bool silent;           /* through launches that have run */
    bool probed;           /* still, or barred from it */
    bool moved;            /* lately, so that what a probe is worth has changed */
    bool missed;           /* one that stood through the latest launches was not touched */
    uint32_t silent_since; /* the clock, and at most `settled` */
    uint32_t waited;       /* by the touch, at most, in launches after that silence */
};

static void confirm(const struct scout *scout, struct watch *watch)
{
    watch->probe = PROBE_SET;
    watch->just_set = true;
    /* One that was set in good time has missed only a few of many launches. To leave them all out
     * would count their touches and not their silence. */
    float latest = (float)(scout->clock - scout->settled);
    if (watch->since != scout->settled || latest < MANY_LAUNCHES ||
        lore_of(watch)->rate * latest > 0.5)
        watch->since = scout->clock + scout->news.late;
}

static void follow_driver(const struct scout *scout, struct watch *watch)
{
    const struct news *news = &scout->news;
    watch->just_set = false;
    if (watch->touched)
        return;
    if (watch->probe == PROBE_BARRED ? news->settled[false] : news->lost)
        watch->probe = PROBE_NONE;
    else if (watch->probe == PROBE_ASKED && news->settled[watch[watch->lender].resident])
        confirm(scout, watch);
}

static struct finding collect(const struct scout *scout, struct group group)
{
    struct finding finding = {.silent_since = scout->settled};
    struct watch *end = group.first + group.size;
    for (struct watch *each = group.first; each < end; each++) {
        finding.moved |= each->probe == PROBE_BARRED;
        follow_driver(scout, each);
        if (each->probe == PROBE_SET && is_before(each->since, finding.silent_since))
            finding.silent_since = each->since;
        if (each->touched) {
            finding.touched = true;
            finding.waited =
                scout->clock - (each->probe == PROBE_SET ? scout->settled : each->since);
            each->probe = PROBE_NONE;
            each->touched = false;
            each->woke = group.first->lore.unused ? scout->clock : each->woke;
        } else if (each->probe == PROBE_SET) {
            finding.missed |= is_before(each->since, scout->clock) && !each->just_set;
        }
    }
    for (struct watch *each = group.first; each < end; each++) {
        /* The rest of the same pass would look like another. */
        if (finding.touched && !finding.missed && each->probe != PROBE_BARRED)
            each->probe = PROBE_NONE;
        finding.probed |= each->probe != PROBE_NONE;
    }
    finding.silent = finding.silent_since != scout->settled;
    return finding;
}

/* Takes the evidence on to that time, unless it is past it already. */
static void pass(const struct scout *scout, struct group group, uint32_t until, bool silent)
{
    struct lore *lore = &group.first->lore;
    if (!is_before(lore->weighed, until))
        return;
    uint32_t launches = until - lore->weighed;
    float changes = scout->change * (float)launches;
    if (silent)
        belief_silence(group.evidence, &scout->shares, changes, launches);
    else
        belief_age(group.evidence, &scout->shares, lore->kin ? changes * OWN_CHANGES : changes);
    lore->weighed = until;
}

static void weigh(const struct scout *scout, struct group group, struct finding finding)
{
    struct lore *lore = &group.first->lore;
    if (!lore->known) {
        *group.evidence = levels_all(1);
        lore->weighed = finding.silent_since;
        lore->known_since = finding.silent ? finding.silent_since : scout->clock;
        lore->found_in_hbm = group.first->resident;
        lore->known = true;
    }
    lore->inferred &= !finding.touched && !finding.silent;
    pass(scout, group, finding.silent_since, false);
    /* The last launch before the touch may have been running still. */
    pass(scout, group, scout->settled - finding.touched, true);
    if (!finding.touched)
        return;
    /* A touch that ends a silence may be the first of a new use. */
    pass(scout, group, scout->clock, false);
    belief_touch(group.evidence, finding.waited + 1);
}

static void note_touch(struct scout *scout, struct group group)
{
    const struct watch *first = group.first;
    struct lore *lore = &group.first->lore;
    lore->touches++;
    lore->seen = scout->clock;
    scout->hidden = first->resident && !lore->unused ? scout->hidden : scout->seconds;
    scout->missed = first->resident ? scout->missed : scout->clock;
    bool is_sign = lore->touches > (first->mentioned ? 2U : 1U);
    scout->signs += !first->resident && is_sign;
    /* Nothing moves until there are signs, so what may soon give one is probed again at once. */
    bool is_lead = !first->resident && scout->signs < SIGNS_NEEDED;
    lore->motive = is_lead ? MOTIVE_LEAD : MOTIVE_NONE;
    if (lore->unused) {
        rota_return(&scout->rota, scout->clock - lore->unused_since, group.size);
    }
    if (lore->unused || lore->bereaved) {
        uint16_t *kin = lore->unused ? &scout->newborn : &scout->survivors;
        kins_join(&scout->kins, kin, (uint32_t)group.size, scout->clock);
        lore->kin = *kin;
    }
    scout->kins.of[lore->kin].checked = scout->clock;
    scout->kins.of[lore->kin].doubted = 0;
    lore->unused = lore->bereaved = false;
}

static void note_disuse(struct scout *scout, struct lore *lore)
{
    if (lore->kin)
        kins_lose(&scout->kins, lore->kin, scout->clock);
    lore->kin = 0;
    lore->unused = scout->any_disused = true;
    lore->unused_since = scout->clock;
}

/* No further touch would change the answer. */
static bool awaits_move(const struct scout *scout, const struct watch *first)
{
    const struct lore *lore = &first->lore;
    return !first->resident && lore->touches >= scout->touches_needed && lore->rate > scout->mean &&
           lore->rate > CLEARLY_HOTTER * scout->coldest && scout_finds_hidden_work(scout);
}

static void take_estimate(const struct scout *scout, struct watch *first, struct reckoning estimate)
{
    first->lore.rate = estimate.rate;
    first->lore.lively = estimate.lively;
    first->lore.grade = grade_of(awaits_move(scout, first) ? 0 : estimate.regret / estimate.rate);
}

/* Returns the belief. */
static struct levels judge(struct scout *scout, struct group group, struct finding finding)
{
    struct watch *first = group.first;
    struct lore *lore = &first->lore;
    weigh(scout, group, finding);
    if (finding.touched)
        note_touch(scout, group);
    struct levels belief = belief_of(group.evidence, &scout->shares);
    take_estimate(scout, first, scout_estimate(scout, &belief, first->resident));
    if (finding.touched) {
        scout->wants_move |= !first->resident && lore->rate > SWAP_RATIO * scout->coldest;
    } else if (finding.silent && !lore->unused &&
               (lore->lively < 0.5F || lore->rate < scout->mean / UNUSED_PART)) {
        note_disuse(scout, lore);
        scout->wants_move |= first->resident && scout->waiting > SWAP_RATIO * lore->rate;
    }
    return belief;
}

/* A touch is known sooner than a silence, and must not count sooner. */
static bool counts(const struct scout *scout, const struct lore *lore)
{
    return lore->known && !lore->inferred && !is_before(scout->settled, lore->known_since);
}

static void count_belief(struct census *census, struct group group, const struct levels *belief)
{
    census->weighed++;
    for (int level = 0; level < LEVELS; level++)
        census->beliefs.at[level] += belief->at[level] * (float)group.size;
}

/* Those that are weighed out of turn are no fair sample, so they stay out of the sum. */
static void update(struct scout *scout, struct group group, struct finding finding)
{
    struct lore *lore = &group.first->lore;
    bool has_turn =
        scout->news.census && (group.start / STRIPE + scout->censuses) % scout->stride == 0;
    bool has_news = finding.touched || (finding.silent && !lore->unused);
    if (!lore->known && !has_news) {
        take_estimate(scout, group.first, scout->unknown[group.first->resident]);
    } else if (has_news || has_turn || finding.moved) {
        struct levels belief = judge(scout, group, finding);
        if (has_turn && counts(scout, lore))
            count_belief(&scout->census, group, &belief);
    }
    bool takes_turns = lore->unused && scout->touches_needed == 1;
    float nearness =
        takes_turns ? rota_nearness(&scout->rota, scout->clock - lore->unused_since) : 0;
    lore->promise = nearness * NEXT_WORTH * scout->mean;
}

static void count(struct scout *scout, struct group group, bool idle)
{
    struct census *census = &scout->census;
    const struct watch *first = group.first;
    struct lore *lore = &group.first->lore;
    float chunks = (float)group.size;
    census->in_use += lore->lively * chunks;
    census->by_rate[first->resident][grade_of(MAX(lore->rate, lore->promise))] += chunks;
    census->eligible += idle || watch_is_stale(first, scout->clock);
    census->by_worth[site_of(first)][lore->grade] += idle;
    if (lore->unused)
        rota_count(&scout->rota, scout->clock - lore->unused_since, group.size);
    lore->witness = lore->kin && kins_count(&scout->kins, lore->kin, (uint32_t)group.size) &&
                    scout_would_check(scout, lore->kin, scout->interval);
    if (!counts(scout, lore))
        return;
    census->known++;
    census->found[lore->found_in_hbm] += chunks;
    census->found_rates[lore->found_in_hbm] += chunks * lore->rate;
}

/* The group before, if it has just been reviewed. */
struct neighbour {
    struct finding finding;
    float rate;
};

static void compare(const struct scout *scout, const struct watchlist *list, struct group group,
                    struct finding finding, struct neighbour before)
{
    struct watch *first = group.first;
    if (finding.touched && before.finding.touched)
        group_agreed(first, MAX(first->lore.rate, before.rate) * (float)MAX(finding.waited, 1));
    else if ((finding.touched && before.finding.missed) ||
             (finding.missed && before.finding.touched))
        group_differed(list, group, scout->clock);
}

static struct neighbour review_group(struct scout *scout, const struct watchlist *list,
                                     struct group group, struct neighbour before)
{
    struct lore *lore = &group.first->lore;
    struct neighbour own = {collect(scout, group), lore->rate};
    if (group.first->explained) {
        *lore = (struct lore){.rate = lore->rate, .touches = lore->touches, .seen = lore->seen};
        group_dissolve(group);
        return (struct neighbour){0};
    }
    compare(scout, list, group, own.finding, before);
    update(scout, group, own.finding);
    if (scout->news.census)
        count(scout, group, !own.finding.probed);
    if (own.finding.touched && own.finding.missed)
        group_dissolve(group);
    return own;
}

void review_list(struct scout *scout, const struct watchlist *list)
{
    struct neighbour before = {0};
    list->fold->is_new = false;
    for (size_t end = 0, chunk; (chunk = watchlist_next(list, end)) < list->count;) {
        struct group group = group_gather(list, chunk);
        before =
            review_group(scout, list, group, group.start == end ? before : (struct neighbour){0});
        for (size_t i = group.start; i < group.start + group.size; i++)
            list->prospects[i] = list->of[i].explained ? NAN : scout_prospect(scout, &list->of[i]);
        if (scout->news.census)
            scout->census.chunks[group.first->resident] += group.size;
        else
            watchlist_stir(list, group.start, group.size);
        end = group.start + group.size;
    }
    if (!scout->news.census)
        return;
    scout->wants_move |= gaps_fill(scout, list);
    planes_count(scout, list);
}
