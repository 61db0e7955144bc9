/* Where each part of memory should be over one lap of a loop: resident, read in place, or staged,
 * which is to bring it in for some uses and send it out between them. Pure: no CUDA, clock or lock.
 *
 * Costs are in bytes: the time that reading so many in place would take. */
#ifndef VRAMPOOL_POLICY_SCHEDULE_H
#define VRAMPOOL_POLICY_SCHEDULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Measured on H100: a kernel updates in place at 41 GB/s, where it reads at 51. */
#define UPDATE_PASSES 1.25F

/* A byte's way in and out again, by prefetches that run both ways at once. */
#define DUPLEX_PREFETCH_CROSSING 1.4

enum part {
    PART_RESIDENT,
    PART_IN_PLACE,
    PART_STAGED
};

/* Neighbouring chunks that move together. */
struct cell {
    uint64_t bytes;
    float other_passes; /* in a lap, by work that is not a stop */
    uint8_t part;
    bool is_fickle; /* those are of the lap's own launches, whose places in it keep changing */

    /* The schedule's. */
    bool written;    /* probably */
    float passes;    /* by all the stops */
    float burden;    /* what its other passes count for */
    uint32_t latest; /* touch, from 1 */
};

/* A stop is a launch that could be staged for. They are numbered in the order of the lap. */
struct touch {
    uint32_t stop, cell;
    float passes;

    /* The schedule's. A visit is a run of touches of one cell that come close together. */
    uint32_t next; /* of the same cell, round the lap */
    float visit_passes;
    uint8_t slot; /* see absences.h */
    bool pays;    /* it is worth bringing the cell in for */
    bool leaves;  /* the cell is then not wanted until the next touch that pays */
    bool prompts; /* its stop is a cue though it needs nothing, since the last was long ago */
    bool rushed;  /* its stop has the link to itself, so nothing is fetched for those that do not */
};

/* What a schedule was made with. Zero if there has been none. */
struct manner {
    uint64_t slack;     /* HBM that is kept for what is on its way in or out */
    uint64_t exchanged; /* for the sake of a rush: see rush.c */
    double cost;        /* when it was last compared with others */
};

struct lap {
    struct cell *cells; /* neighbours in memory are neighbours here */
    size_t cell_count;
    struct touch *touches; /* in order of their stops */
    size_t touch_count;
    bool keeps;        /* to the schedule in force, unless the loop can now do without staging */
    bool is_erratic;   /* the next lap will have other shapes, at other addresses */
    bool is_padded;    /* some cells have passes that only an earlier lap showed */
    bool trains;       /* it has an optimizer's sweep */
    const float *work; /* what each stop costs with all its data on the card; null for a guess */
    double submitting; /* the thread's cost for a lap, or 0 if it is not known */
    uint64_t room;     /* the HBM that the cells may have between them */
    struct manner manner;
    double cost;   /* the schedule's: of the whole lap, work included */
    double moving; /* of that, for which moves hold the work up */
};

/* An engine and its link. Rates are in bytes a second. */
struct haulage {
    bool managed;
    uint64_t capacity, chunk_bytes;
    double rate; /* at which what is spilled is read in place */
    double host_rate, hbm_rate;
};

/* Nothing is staged unless --move-rate is at least this many times the link's rate. */
#define STAGING_RATE 2

/* How an engine stages. */
struct carriage {
    bool stages;
    bool overlaps;         /* its moves run beside the work */
    double crossing;       /* the cost of a byte's way in and out again */
    double clean_crossing; /* if it is not written meanwhile */
    double swap;           /* the least for a cell, however short: that of its calls */
    double advice, run;    /* the courier's, for a byte of a copy and for each run */
    double refill;         /* of each batch of moves that holds up the work, beyond its bytes */
    double detour;      /* what staging adds to a pass in place, by leaving data in a slow tier */
    double on_card;     /* of a pass over a byte in HBM */
    uint64_t least_run; /* fewer bytes are not worth a move's calls */
    uint64_t least_slack;
};

struct carriage schedule_carriage(const struct haulage *haulage);

/* The most that a cell should have. Finer ones would cost time and gain nothing. */
uint64_t schedule_cell_bytes(uint64_t capacity, uint64_t chunk_bytes);

enum outcome {
    SCHEDULE_IDLE,  /* nothing is clearly better than leaving the cells where they are */
    SCHEDULE_KEPT,  /* nothing is clearly better than the staging in force, with a few changes */
    SCHEDULE_FIXED, /* a new resident set, and no staging */
    SCHEDULE_STAGED
};

/* Takes the parts and the manner that are in force, and leaves those that should be. */
enum outcome schedule_review(struct lap *lap, const struct carriage *carriage);

/* Sets the cost of the parts and the manner that are in force, and chooses nothing. The touches no
 * longer say when to move. False if memory is short. */
bool schedule_price(struct lap *lap, const struct carriage *carriage);

static inline bool touch_is_staged(const struct lap *lap, const struct touch *touch)
{
    return touch->pays && lap->cells[touch->cell].part == PART_STAGED;
}

/* Past the last touch of the stop that has this one. */
size_t schedule_end_of_stop(const struct lap *lap, size_t first);

/* The room that the resident cells leave. */
uint64_t schedule_window(const struct lap *lap);

/* The bytes of all the cells, or 0 if so many are hardly used that hidden pointers may lead there.
 * Takes its own last answer. Only after a review. */
uint64_t schedule_explained(const struct lap *lap, uint64_t before);

/* The share of the staged bytes that is off the card at any time. */
double schedule_share_away(const struct lap *lap);

#endif
