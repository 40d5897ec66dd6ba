// Resizing labels: a voxel gets the one that has most weight among its eight neighbours.
#include "pixels.h"

// The neighbours are numbered by column, then row, then slice, which is how the graph adds them.
static int64_t winner(const int64_t labels[8], const float *across, const float *down,
                      const float *deep) {
    float weights[8], top = -1;
    for (int i = 0; i < 8; i++)
        weights[i] = across[i / 4] * down[i / 2 % 2] * deep[i % 2];
    int64_t best = labels[0];
    for (int i = 0; i < 8; i++) {
        float score = 0;
        for (int other = 0; other < 8; other++)
            score += labels[other] == labels[i] ? weights[other] : 0;
        if (score > top || (score == top && labels[i] < best))
            best = labels[i], top = score;
    }
    return best;
}

INLINE int64_t label_at(const char *from, int size, bool is_signed) {
    uint64_t bits = 0;
    memcpy(&bits, from, size);
    int spare = 64 - 8 * size;
    return is_signed ? (int64_t)(bits << spare) >> spare : (int64_t)bits;
}

INLINE void vote_sized(const Vote *job, int64_t task, int size) {
    const Pixels *source = &job->source, *target = &job->target;
    int64_t y = task % target->height, z = task / target->height % target->depth;
    int64_t plane = task / target->height / target->depth;
    const float *across = job->across.weights, *down = job->down.weights, *deep = job->deep.weights;
    const char *rows[4];
    for (int i = 0; i < 4; i++)
        rows[i] = row_of(source, plane, job->deep.indices[2 * z + i % 2],
                         job->down.indices[2 * y + i / 2])
                      .data;
    Row to = row_of(target, plane, z, y);
    for (int64_t x = 0; x < target->width; x++)
        for (int64_t c = 0; c < target->channels; c++) {
            int64_t labels[8], differences = 0;
            UNROLLED for (int i = 0; i < 8; i++) {
                int64_t column = job->across.indices[2 * x + i / 4];
                const char *from = rows[i % 4] + column * source->x_step + c * source->channel_step;
                labels[i] = label_at(from, size, job->is_signed);
                differences |= labels[i] ^ labels[0];
            }
            int64_t best =
                differences ? winner(labels, across + 2 * x, down + 2 * y, deep + 2 * z) : *labels;
            memcpy(to.data + x * to.x_step + c * to.channel_step, &best, size);
        }
}

static void vote_row(const void *argument, int64_t task, int seat) {
    (void)seat;
    const Vote *job = argument;
    switch (job->source.item_size) {
    case 1: vote_sized(job, task, 1); break;
    case 2: vote_sized(job, task, 2); break;
    case 4: vote_sized(job, task, 4); break;
    default: vote_sized(job, task, 8);
    }
}

void tfc_vote(const Vote *job, int threads) {
    const Pixels *p = &job->target;
    share_out(vote_row, job, p->batch * p->planes * p->depth * p->height, threads);
}
