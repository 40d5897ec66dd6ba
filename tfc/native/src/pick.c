// Copying pixels of any type: nearest neighbours, and repeated voxels.
#include "pixels.h"

typedef struct {
    char *to;
    const char *from;
    int64_t to_step, from_step, count;
    const int32_t *columns;
} Line;

INLINE void copy_sized(Line line, int64_t size) {
    if (line.columns)
        for (int64_t x = 0; x < line.count; x++)
            memcpy(line.to + x * line.to_step, line.from + line.columns[x] * line.from_step, size);
    else
        for (int64_t x = 0; x < line.count; x++)
            memcpy(line.to + x * line.to_step, line.from + x * line.from_step, size);
}

// A copy of a constant size is a move or two, not a call.
static void copy_line(Line line, int64_t size) {
    switch (size) {
    case 1: copy_sized(line, 1); break;
    case 2: copy_sized(line, 2); break;
    case 3: copy_sized(line, 3); break;
    case 4: copy_sized(line, 4); break;
    case 6: copy_sized(line, 6); break;
    case 8: copy_sized(line, 8); break;
    case 12: copy_sized(line, 12); break;
    case 16: copy_sized(line, 16); break;
    case 32: copy_sized(line, 32); break;
    default: copy_sized(line, size);
    }
}

void copy_row(const Pixels *p, Row to, Row from, const int32_t *columns) {
    int64_t size = p->item_size;
    int64_t together = to.channel_step == size && from.channel_step == size ? p->channels : 1;
    for (int64_t c = 0; c < p->channels; c += together) {
        char *start = to.data + c * to.channel_step, *origin = from.data + c * from.channel_step;
        copy_line((Line){start, origin, to.x_step, from.x_step, p->width, columns},
                  together * size);
    }
}

static void pick_band(const void *argument, int64_t task, int seat) {
    (void)seat;
    const Pick *job = argument;
    const Pixels *target = &job->target;
    int64_t bands = pieces(target->height, job->band), top = task % bands * job->band;
    int64_t z = task / bands % target->depth, plane = task / bands / target->depth;
    for (int64_t y = top; y < least(top + job->band, target->height); y++) {
        Row to = row_of(target, plane, z, y);
        if (y > top && job->rows[y] == job->rows[y - 1] && is_dense(target))
            memcpy(to.data, to.data - target->y_step, target->width * target->x_step);
        else
            copy_row(target, to, row_of(&job->source, plane, job->slices[z], job->rows[y]),
                     job->columns);
    }
}

void tfc_pick(const Pick *job, int threads) {
    const Pixels *p = &job->target;
    int64_t slices = p->batch * p->planes * p->depth;
    share_out(pick_band, job, slices * pieces(p->height, job->band), threads);
}
