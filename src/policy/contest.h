/* Whether a schedule should give way to another, by the laps that have been measured under each.
 * Pure: no CUDA, clock or lock. Times are in seconds.
 *
 * Predictions rest on guesses that go on changing. So a challenger is let in only if it promises to
 * beat the lap that the job really has, and it stays only if it does. */
#ifndef VRAMPOOL_POLICY_CONTEST_H
#define VRAMPOOL_POLICY_CONTEST_H

#include <stdbool.h>

/* A challenger is judged after so many, and if that is a draw, after the second number. */
#define CONTEST_LAPS 3
#define CONTEST_MOST_LAPS 9

struct entrant {
    double promised;
    double laps[CONTEST_MOST_LAPS]; /* the latest */
    unsigned count;
};

/* Zero for a new loop. */
struct contest {
    struct entrant present;
    struct entrant champion; /* while the present one is on trial against it */
    double barred;           /* the promise of the last challenger that was no better */
    double barred_while;     /* laps take no longer than this */
    unsigned hasty;
    bool is_lost; /* by the present one */
};

/* Of a lap under the present schedule. */
void contest_time(struct contest *contest, double seconds);

/* Whether one that promised as much has been no better, with nothing new since. */
bool contest_bars(const struct contest *contest, double promised);

/* Whether it is not barred, and beats the present lap. */
bool contest_admits(const struct contest *contest, double promised);

/* What is now predicted for the present schedule, as far as its laps bear that out. */
double contest_present_lap(const struct contest *contest, double predicted);

/* Whether what it is to save makes up for the moves that set it up, by the predictions for both.
 * The present schedule, which may be a fixed set, has lasted so many laps. */
bool contest_repays(double present, double promised, unsigned lasted, double setting_up);

/* The same figures, of a fixed set. Whether that is so young that a small saving may not last, and
 * one lap of it would not repay the moves. */
bool contest_is_early(double present, double promised, unsigned lasted, double setting_up);

/* Returns whether the schedule that it replaces is now the one to go back to. */
bool contest_enter(struct contest *contest, double promised);

/* Once it is lost, and the champion is in force again. */
void contest_go_back(struct contest *contest);

#endif
