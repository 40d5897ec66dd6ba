// Separable resampling. A task makes one band of rows of one slice, and its rows stay in the cache.
//
// The passes are: deep, across if that goes first, down, and otherwise across. Between them, rows
// are dense and of the working type: bytes for FIXED sums, and else float32.
#include "resize.h"
#include "pixels.h"

typedef struct {
    const Resize *job;
    int seat;
    int64_t plane, z;
    int64_t first, stop; // Which of `job->rows` it reads.
    Type working;
    int64_t old_bytes, new_bytes; // Of a working row.
} Band;

static void across(const Band *band, char *const to[], char *const from[]) {
    (band->job->sums == FIXED ? across_bytes : across_floats)(band->job, to, from, band->seat);
}

// A source row in the working type, with its slices blended: in `space`, or where it lies.
static char *fetch(const Band *band, int64_t y, char *space) {
    const Resize *job = band->job;
    const Pixels *source = &job->source;
    const float one = 1, *weights = job->deep.weights;
    int64_t taps = job->deep.count, length = source->width * source->channels;
    bool is_ready = !taps && job->source_type == band->working;
    char **rows = own(job->pointers, band->seat), *gathered = own(job->gathered, band->seat);
    for (int64_t tap = 0; tap < (taps ? taps : 1); tap++) {
        int64_t z = taps ? job->deep.indices[band->z * taps + tap] : band->z;
        Row row = row_of(source, band->plane, z, y);
        rows[tap] = row.data;
        if (!is_dense(source)) {
            rows[tap] = is_ready ? space : gathered + tap * length * source->item_size;
            copy_row(source, dense_row(source, rows[tap]), row, NULL);
        }
    }
    if (is_ready)
        return rows[0];
    blend_floats(space, rows, job->source_type, taps ? weights + band->z * taps : &one,
                 taps ? taps : 1, length);
    return space;
}

static void fill_middle(const Band *band) {
    const Resize *job = band->job;
    char *middle = own(job->middle, band->seat), *before = own(job->before, band->seat);
    if (!job->across_first) {
        for (int64_t i = band->first; i < band->stop; i++)
            fetch(band, job->rows[i], middle + (i - band->first) * band->old_bytes);
        return;
    }
    for (int64_t i = band->first; i < band->stop; i += LANES) {
        char *from[LANES], *to[LANES];
        for (int lane = 0; lane < LANES; lane++)
            if (i + lane < band->stop) {
                from[lane] = fetch(band, job->rows[i + lane], before + lane * band->old_bytes);
                to[lane] = middle + (i + lane - band->first) * band->new_bytes;
            } else
                from[lane] = from[0], to[lane] = to[0];
        across(band, to, from);
    }
}

static void down(const Band *band, int64_t y, char *to) {
    const Resize *job = band->job;
    int64_t count = job->down.count, start = y * count;
    int64_t pitch = job->across_first ? band->new_bytes : band->old_bytes;
    char **rows = own(job->pointers, band->seat), *middle = own(job->middle, band->seat);
    char *slice = job->middle.size ? NULL : row_of(&job->source, band->plane, band->z, 0).data;
    for (int64_t tap = 0; tap < count; tap++) {
        int64_t i = job->down.indices[start + tap];
        rows[tap] =
            slice ? slice + job->rows[i] * job->source.y_step : middle + (i - band->first) * pitch;
    }
    Type type = slice ? job->source_type : band->working;
    const void *weights = job->down.weights;
    if (job->sums == FIXED)
        blend_bytes(to, rows, (const uint32_t *)weights + start, count, pitch);
    else if (job->sums == DOUBLE)
        blend_doubles(to, rows, type, (const double *)weights + start, count, pitch / 4);
    else if (job->sums == LERP)
        lerp_floats(to, rows, ((const float *)weights)[start + 1], pitch / 4);
    else
        blend_floats(to, rows, type, (const float *)weights + start, count, pitch / 4);
}

// Bring a working row into the target's type and strides.
static void deliver(const Band *band, int64_t y, char *row) {
    const Pixels *target = &band->job->target;
    Row to = row_of(target, band->plane, band->z, y);
    if (band->job->target_type != band->working)
        round_floats(is_dense(target) ? to.data : row, row, band->job->target_type,
                     target->width * target->channels);
    if (!is_dense(target))
        copy_row(target, to, dense_row(target, row), NULL);
}

// Make up to LANES rows of the target.
static void finish_rows(const Band *band, int64_t top, int64_t count) {
    const Resize *job = band->job;
    char *before = own(job->before, band->seat), *after = own(job->after, band->seat);
    bool is_direct = is_dense(&job->target) && job->target_type == band->working;
    bool goes_across = job->across.count && !job->across_first;
    char *from[LANES], *to[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        int64_t row = least(lane, count - 1);
        to[lane] = is_direct ? row_of(&job->target, band->plane, band->z, top + row).data
                             : after + row * band->new_bytes;
        from[lane] = goes_across ? before + row * band->old_bytes : to[lane];
        if (lane == row)
            down(band, top + row, from[lane]);
    }
    if (goes_across)
        across(band, to, from);
    for (int lane = 0; lane < count && !is_direct; lane++)
        deliver(band, top + lane, to[lane]);
}

static void resize_band(const void *argument, int64_t task, int seat) {
    const Resize *job = argument;
    const Pixels *target = &job->target;
    int64_t rows = job->down.piece, bands = pieces(target->height, rows), number = task % bands;
    int64_t pixel_size = target->channels * (job->sums == FIXED ? 1 : 4);
    Band band = {
        .job = job,
        .seat = seat,
        .plane = task / bands / target->depth,
        .z = task / bands % target->depth,
        .first = job->down.spans[2 * number],
        .stop = job->down.spans[2 * number + 1],
        .working = job->sums == FIXED ? UINT8 : FLOAT32,
        .old_bytes = job->source.width * pixel_size,
        .new_bytes = target->width * pixel_size,
    };
    if (job->middle.size)
        fill_middle(&band);
    int64_t bottom = least((number + 1) * rows, target->height);
    for (int64_t y = number * rows; y < bottom; y += LANES)
        finish_rows(&band, y, least(LANES, bottom - y));
}

void tfc_resize(const Resize *job, int threads) {
    const Pixels *p = &job->target;
    int64_t slices = p->batch * p->planes * p->depth;
    share_out(resize_band, job, slices * pieces(p->height, job->down.piece), threads);
}
