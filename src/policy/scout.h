/* What probes show, and what they are worth. Pure: no CUDA, clock or lock.
 *
 * A mapped chunk is silent, in HBM or not. A probe takes one page's mapping away, and stands until
 * it is touched. So silence is free, and a touch costs the job one small fault.
 *
 * A chunk is worth a probe as far as it may be on the wrong side of the margin, which is the rate
 * that a place in HBM is worth. Such probes are paid for by the moves that they lead to, and others
 * are made at random from a small allowance. In a loop nothing moves, so only the allowance is
 * spent. All of them together are held to the purse's share of the time.
 *
 * A round is scout_begin, review_list for every range, scout_end, any moves, and aim_list for every
 * range. Most rounds look only at the chunks that are astir. Now and then one is a census, for
 * which the caller stirs them all. */
#ifndef VRAMPOOL_POLICY_SCOUT_H
#define VRAMPOOL_POLICY_SCOUT_H

#include "policy/grade.h"
#include "policy/kin.h"
#include "policy/purse.h"
#include "policy/rota.h"
#include "policy/watch.h"

/* Of hidden work. A chunk's first touch is none, since it may only fill it, and nor is the second
 * while arguments may yet explain it. */
#define SIGNS_NEEDED 3

/* The planner swaps two chunks whose rates differ by about this much. */
#define SWAP_RATIO 1.5F

/* Among equals, a chunk that has its host pages leaves first, since it does so far sooner. */
#define UNBACKED_BIAS 1.01F

/* What a census finds over all of a card's chunks. Pairs are for the host, and for HBM. */
struct census {
    struct levels beliefs;
    size_t chunks[2];
    size_t known, weighed;          /* groups, and those of them whose beliefs are in the sum */
    float by_rate[2][GRADES];       /* chunks */
    float by_worth[SITES][GRADES];  /* groups with no probe */
    float found[2], found_rates[2]; /* chunks that came to be known there */
    size_t eligible;                /* for a probe at random */
    float in_use;
};

/* What follows from a belief. */
struct reckoning {
    float rate, lively, regret;
};

/* What has happened since the last round. */
struct news {
    uint64_t launches;
    double seconds;  /* since the last round that had any */
    bool late;       /* more launches have come since those were counted */
    bool settled[2]; /* all probes have been made, on the host and in HBM; the first covers moves */
    bool lost;       /* events have been dropped; only in a census */
    bool census;
};

struct scout {
    /* The clock counts launches. How long a loop takes depends on where its data is, and how many
     * launches it takes does not. The latest may only have been queued, so silence counts only up
     * to `settled`. */
    uint32_t clock, settled;
    double seconds; /* for which the job has been busy */
    double recent_seconds, recent_launches, recent_reviews;
    struct news news;

    struct levels shares, rates;
    struct levels regret[2]; /* of a chunk at each level, if it is on the host and if in HBM */
    struct levels lively;    /* 1 at the levels that count as use */
    float mean;              /* rate */
    float change;            /* the chance, in one launch, that a chunk's use changes */
    float coldest;           /* the highest rate at the cold end of HBM */
    float waiting;           /* the lowest at the warm end of the host */
    float margin;            /* the former, or what the latter would displace if that is higher */
    float next;              /* a promise below this is too far off to be worth planning for */
    struct reckoning unknown[2]; /* for a chunk that has shown nothing, on each side */
    uint32_t censuses, stride;   /* a group with no news is weighed in one census of `stride` */
    uint32_t counted, interval;  /* the clock at the last census, and since the one before */
    unsigned touches_needed;
    struct census census;
    struct rota rota;
    struct kins kins;

    /* Of this round. */
    uint16_t newborn;   /* the kin of those that have come into use */
    uint16_t survivors; /* and of those that have outlived theirs */
    bool wants_move, any_disused;

    struct purse purse;
    double allowance, earnings[2]; /* touches that probes may cost: at random, and on each side */
    double stalled, stalls;        /* lately, which gives the price of a touch */
    double hidden, moved; /* `seconds` at the last touch on the host, and the last move in */
    uint64_t signs;       /* of hidden work */
    bool suspicious;      /* the caller expects some */
    uint32_t missed;      /* the clock at the last touch on the host */
    uint64_t random;
    float odds[SITES][GRADES], chance; /* of a probe by its grade, and at random */
    int least_grade[2];                /* that is worth a touch, on each side */
    float first_probes;                /* that this round may still make */
};

/* Probes may stall the job for that share of its time. */
void scout_start(struct scout *scout, unsigned touches_needed, double share);

void scout_begin(struct scout *scout, struct news news);

/* Returns whether a chunk on the host has just become worth moving. */
bool scout_end(struct scout *scout);

/* The job was held up for this long by that many touches. */
void scout_charge(struct scout *scout, double seconds, unsigned touches);

/* For a probe that the caller has chosen. */
void scout_asked(const struct scout *scout, const struct watchlist *list, size_t chunk);

/* The chunk has changed sides, which removes its probe. */
void scout_moved(struct scout *scout, const struct watchlist *list, size_t chunk);

/* The rate that a place in HBM would serve, now or soon. A chunk on the host has none until it has
 * been touched often enough. */
static inline float scout_prospect(const struct scout *scout, const struct watch *watch)
{
    const struct lore *lore = lore_of(watch);
    float rate = watch->resident || lore->touches >= scout->touches_needed ? lore->rate : 0;
    rate *= site_of(watch - watch->behind) == SITE_UNBACKED ? UNBACKED_BIAS : 1;
    return watch->resident || lore->promise >= scout->next ? MAX(rate, lore->promise) : rate;
}

static inline struct reckoning scout_estimate(const struct scout *scout,
                                              const struct levels *belief, bool resident)
{
    return (struct reckoning){levels_dot(belief, &scout->rates), levels_dot(belief, &scout->lively),
                              levels_dot(belief, &scout->regret[resident])};
}

/* Whether the kin will be worth a check after that many more launches. */
bool scout_would_check(const struct scout *scout, uint16_t kin, uint32_t launches);

/* For how many spans of that many seconds a rate can be expected to hold, and at least one. */
double scout_foresight(const struct scout *scout, double seconds);

/* What one tick of the clock takes. */
double scout_launch_seconds(const struct scout *scout);

/* Whether most chunks are still unknown, and probes have so far paid their way. */
bool scout_is_learning(const struct scout *scout);

/* Whether work that no argument shows has lately touched the host. */
bool scout_finds_hidden_work(const struct scout *scout);

/* Whether all of HBM is in use, and so is more, and no move helps. */
bool scout_sees_loop(const struct scout *scout);

/* Whether the purse has long been short, while probes keep finding chunks to move. */
bool scout_is_held_back(const struct scout *scout);

/* Any number, well mixed. */
uint32_t scout_draw(struct scout *scout);

#endif
