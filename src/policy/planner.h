/* Which chunks to move, from a snapshot of one card. Pure: no CUDA, clock or lock.
 *
 * A chunk displaces another only if it is clearly hotter and the difference pays for both moves. So
 * in a loop that uses everything alike, the resident set stays as it is, which is optimal. */
#ifndef VRAMPOOL_POLICY_PLANNER_H
#define VRAMPOOL_POLICY_PLANNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum verdict {
    VERDICT_STAY,
    VERDICT_HEADROOM, /* out, to leave room for the driver */
    VERDICT_COLD,     /* out, for something hotter */
    VERDICT_HOT,      /* in, because it pays */
    VERDICT_ROOM,     /* in, because HBM lies unused */

    /* These are not the planner's. */
    VERDICT_SPREAD, /* in or out: see idling.h */
    VERDICT_EVICTED /* out: the driver has moved it */
};

/* For a resident that has at most been loaded. It is not just waiting for its turn in a loop, so it
 * makes way once an entrant has had the passes that pay for the swap, with no margin. */
#define PLANNER_UNUSED_HEAT (-2.0F / 3)

struct candidate {
    void *owner; /* the caller's, with `index` */
    uint64_t bytes;
    uint32_t index;
    float heat;
    float idle;      /* seconds since it was last known to be used */
    float foresight; /* how many times over its heat can be counted on, or 0 for once */
    bool resident;
    bool probed : 1;  /* its heat comes from faults, and allows for its own uncertainty */
    bool counted : 1; /* or from tables, which show every use */
    bool early : 1;   /* it is not in use yet, but expected to be */

    /* The planner's. */
    uint8_t verdict;
    bool kept;
    uint32_t order;
};

struct rates {
    double hbm, link;     /* bytes a second */
    double remap_seconds; /* what a move takes beyond its copy */
};

struct snapshot {
    struct rates rates;
    double doubt;          /* widens the margin by which a chunk must be hotter than its victim */
    uint64_t room;         /* free HBM */
    uint64_t lasting_room; /* as much of it as has stayed free for a while */
    uint64_t deficit;      /* what must leave in any case */
    uint64_t most_bytes;   /* to move in with one plan */
    double least_heat;     /* of a chunk that displaces another */
    double least_idle;     /* of one that is displaced */
};

/* What moving a chunk costs, in the passes over it that HBM must serve to win the time back. */
double planner_move_cost(const struct rates *rates, uint64_t bytes);

/* Takes the candidates in order of allocation, gives each its verdict, and returns how many move.
 * Reorders them: those that move out are coldest first, and those that move in hottest first. */
size_t planner_decide(const struct snapshot *snapshot, struct candidate *candidates, size_t count);

/* Whether that plan brings in nearly all of the `spilled` bytes, and the room holds the rest too.
 * They should then come with it, as if the room had lasted: they take little of it, and would
 * otherwise need a pause of their own. */
bool planner_leaves_stragglers(const struct snapshot *snapshot, const struct candidate *candidates,
                               size_t count, uint64_t spilled);

/* What moving a chunk of one size costs. */
struct toll {
    uint64_t bytes;
    double passes;
};

/* Picks out the candidates that a plan could move, so that the rest need not be kept. Show it every
 * resident, then offer it every other chunk, and then the residents again while it lacks victims.
 * A steady job has none taken. */
struct shortlist {
    const struct snapshot *snapshot;
    double coldest;         /* resident */
    double bid;             /* a resident must be colder to make way for any entrant */
    uint64_t sought, found; /* bytes: of the entrants, and of victims that none can better */
    uint64_t hot_bytes;     /* known to be used enough to be worth a place in HBM */
    bool has_room;          /* for some chunk that is off the card */
    struct toll toll;       /* of the last candidate */
};

struct shortlist shortlist_new(const struct snapshot *snapshot);
void shortlist_note_resident(struct shortlist *list, const struct candidate *resident);
bool shortlist_takes_entrant(struct shortlist *list, const struct candidate *in);
bool shortlist_lacks_victims(const struct shortlist *list);
bool shortlist_takes_victim(struct shortlist *list, const struct candidate *resident);

/* No chunk with less heat can be an entrant, until the room changes or a resident cools. */
double shortlist_bar(const struct shortlist *list);

/* The same for a chunk that is `counted`, from that bar. */
double planner_counted_bar(const struct rates *rates, uint64_t bytes, double bar, double foresight);

/* What a plan went by. */
struct grounds {
    uint64_t resident, spilled, room, lasting_room;
    uint32_t epoch;
    double bar;
    uint64_t expire_at;
};

/* Whether a plan that moved nothing would come out the same now. Arguments only add heat within an
 * epoch, so it stands until they lift the `hottest` chunk that is off the card over the bar. */
bool grounds_stand(const struct grounds *then, const struct grounds *present, double hottest,
                   uint64_t now);

#endif
