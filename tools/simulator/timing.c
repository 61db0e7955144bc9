/* Turns traffic into model time.
 *
 * Work is executed in an order that real time decides, which must not show in model time. So each
 * resource remembers when it is busy, and work takes the first gap that is long enough. */
#include "context.h"
#include "report.h"
#include "work.h"

enum resource {
    PROCESSORS,
    LINK_IN,
    LINK_OUT,
    PEER_LINK,
    RESOURCES
};

enum {
    REMEMBERED = 256
};

/* Sorted and disjoint. */
struct timeline {
    struct interval {
        double start, end;
    } busy[REMEMBERED];
    size_t count;
};

static struct timeline timelines[MAX_GPUS][RESOURCES];

static size_t first_ending_after(const struct timeline *line, double time)
{
    size_t i = line->count;
    while (i > 0 && line->busy[i - 1].end > time)
        i--;
    return i;
}

static double first_gap(const struct timeline *line, double start, double length)
{
    for (size_t i = first_ending_after(line, start);
         i < line->count && line->busy[i].start < start + length; i++)
        start = line->busy[i].end;
    return start;
}

/* Forgets the gaps in the older half. */
static void compact(struct timeline *line)
{
    size_t half = REMEMBERED / 2;
    line->busy[half].start = line->busy[0].start;
    memmove(line->busy, line->busy + half, half * sizeof *line->busy);
    line->count = half;
}

static void occupy(struct timeline *line, double start, double length)
{
    size_t i = first_ending_after(line, start);
    if (i > 0 && line->busy[i - 1].end == start) {
        line->busy[i - 1].end = start + length;
        return;
    }
    memmove(line->busy + i + 1, line->busy + i, (line->count - i) * sizeof *line->busy);
    line->busy[i] = (struct interval){start, start + length};
    if (++line->count == REMEMBERED)
        compact(line);
}

static double book(struct timeline *lines, double start, const double *lengths)
{
    for (int i = 0; i < RESOURCES;) {
        double gap = lengths[i] > 0 ? first_gap(&lines[i], start, lengths[i]) : start;
        i = gap > start ? 0 : i + 1;
        start = gap;
    }
    for (int i = 0; i < RESOURCES; i++)
        if (lengths[i] > 0)
            occupy(&lines[i], start, lengths[i]);
    return start;
}

static double overlap(const struct timeline *line, double start, double end)
{
    double total = 0;
    for (size_t i = first_ending_after(line, start); i < line->count && line->busy[i].start < end;
         i++)
        total += MIN(end, line->busy[i].end) - MAX(start, line->busy[i].start);
    return total;
}

/* Opposite transfers slow each other. The one that is booked second pays for both. */
static double with_duplex(const struct timeline *own, const struct timeline *opposite, double start,
                          double length)
{
    if (length == 0)
        return 0;
    start = first_gap(own, start, length);
    return length +
           overlap(opposite, start, start + length) * (COPY_LINK_RATE / COPY_DUPLEX_RATE - 1);
}

static double in_rate(const struct work *work)
{
    if (work->kind != WORK_COPY)
        return KERNEL_LINK_IN_RATE;
    return work->copy.from.pageable ? PAGEABLE_IN_RATE : COPY_LINK_RATE;
}

static double out_rate(const struct work *work)
{
    if (work->kind != WORK_COPY)
        return KERNEL_LINK_OUT_RATE;
    return work->copy.to.pageable ? PAGEABLE_OUT_RATE : COPY_LINK_RATE;
}

static double hbm_seconds(const struct run *run)
{
    uint64_t updated = MIN(run->hbm_read, run->hbm_written);
    return (double)updated / HBM_UPDATE_RATE +
           (double)(run->hbm_read + run->hbm_written - 2 * updated) / HBM_RATE;
}

double timing_book(const struct run *run)
{
    struct timeline *lines = timelines[run->context->device];
    double in = (double)run->in_bytes / in_rate(run->work);
    double out = (double)run->out_bytes / out_rate(run->work);
    double both = (double)MIN(run->in_bytes, run->out_bytes) / KERNEL_LINK_UPDATE_RATE;
    double lengths[RESOURCES] = {
        [LINK_IN] = with_duplex(&lines[LINK_IN], &lines[LINK_OUT], run->start, MAX(in, both)),
        [LINK_OUT] = with_duplex(&lines[LINK_OUT], &lines[LINK_IN], run->start, MAX(out, both)),
        [PEER_LINK] = (double)run->peer_bytes / PEER_RATE,
    };
    double length = WORK_LATENCY + hbm_seconds(run) + MAX(lengths[LINK_IN], lengths[LINK_OUT]) +
                    lengths[PEER_LINK];
    if (run->work->kind != WORK_COPY || run->hbm_read)
        lengths[PROCESSORS] = length;
    totals.host_link_bytes_in += run->in_bytes;
    totals.host_link_bytes_out += run->out_bytes;
    totals.peer_link_bytes += run->peer_bytes;
    return book(lines, run->start, lengths) + length;
}
