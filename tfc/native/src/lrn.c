// Local response normalisation and its gradient.
//
// A task copies the squares of a block into scratch memory, line by line. A line runs along the
// last axis, and has zeros around it if the window does too. Each window is added up afresh: a
// running sum would let one huge value spoil the rest.
#include "exponential.h"
#include <float.h>
#include <math.h>

enum { USUAL_COUNT = 5 };

typedef struct {
    const Lrn *job;
    int64_t lines, length;
    int64_t start, stride; // Of its lines in the arrays.
    int64_t pitch;         // Of its lines in scratch memory.
    int64_t ahead;         // In bytes, from a value to the next task's.
} Block;

// Whole powers of two are kept apart, or a large logarithm would cost the result its last digits.
INLINE Floats any_power(Floats x, double exponent) {
    // The exponent is rounded to 1/1024, so its product with `whole` is exact.
    float rough = ((float)exponent * 1024 + ROUNDER - ROUNDER) / 1024;
    float fine = (float)(exponent - rough);
    Floats whole, part = split_log2(x, &whole);
    Floats large = whole * rough, small = multiply_add(part, all((float)exponent), whole * fine);
    Floats rounded = large + small + ROUNDER, n = rounded - ROUNDER;
    Floats power = power_of_two(rounded);
    Floats result = (small_expm1((large - n + small) * LN2) + 1.0f) * power;
    Ints is_usual = (x >= FLT_MIN) & (x <= FLT_MAX) & (n > -126.0f) & (n < 127.0f);
    if (!every(is_usual))
        for (int lane = 0; lane < LANES; lane++)
            if (!is_usual[lane])
                result[lane] = (float)pow(x[lane], exponent);
    return result;
}

// An estimate is corrected by two terms of a series. That is as exact as two roots, and faster.
INLINE Floats minus_three_quarters(Floats x) {
    Floats quarter = rough_inverse_root(x * rough_inverse_root(x));
    Floats cube = quarter * quarter * quarter, error = multiply_add(-x * quarter, cube, all(1));
    Floats series = multiply_add(error, all(21.0f / 32), all(0.75f));
    Floats result = multiply_add(cube * error, series, cube);
    Ints is_number = result == result; // Zero and infinity give NaN here.
    if (__builtin_expect(every(is_number), true))
        return result;
    return where(is_number, result, 1.0f / (square_root(x) * square_root(square_root(x))));
}

// to = from / scales^beta. What the next task reads and writes there is fetched meanwhile.
static void divide_by_powers(float *to, const float *from, const float *scales, int64_t count,
                             double beta, int64_t ahead) {
#define EACH(inverse_power)                                                                        \
    EACH_VECTOR(i, n, count, {                                                                     \
        Floats scale = where(first_lanes(n), load(scales + i, n), all(1));                         \
        prefetch(from + i, ahead), prefetch(to + i, ahead);                                        \
        store(to + i, load(from + i, n) * (inverse_power), n);                                     \
    })
    if (beta == 0.75)
        EACH(minus_three_quarters(scale));
    else if (beta == 0.5)
        EACH(1.0f / square_root(scale));
    else if (beta == 1)
        EACH(1.0f / scale);
    else
        EACH(any_power(scale, -beta));
#undef EACH
}

// The window of a line's first item, along the last of the window's axes.
typedef struct {
    const float *first;
    int64_t count, step;
} Window;

INLINE Window window_of(Block block, const float *values, int64_t line, bool mirrored) {
    const Lrn *job = block.job;
    int64_t before = (mirrored ? job->after : job->before)[2], step = 1;
    int64_t after = (mirrored ? job->before : job->after)[2];
    if (job->inner > 1) {
        int64_t place = line % job->sizes[2];
        before = least(before, place), after = least(after, job->sizes[2] - 1 - place);
        step = block.pitch;
    }
    return (Window){values + line * block.pitch - before * step, before + after + 1, step};
}

INLINE Floats window_sum(Window window, int64_t at, int64_t n) {
    const float *first = window.first + at;
    Floats sum = load(first, n);
    for (int64_t i = 1; i < window.count; i++)
        sum += load(first + i * window.step, n);
    return sum;
}

// Along a line: to = sums * alpha + k.
INLINE void scale_line(float *to, Window window, int64_t length, Floats alpha, Floats k) {
    EACH_VECTOR(i, n, length, store(to + i, multiply_add(window_sum(window, i, n), alpha, k), n));
}

// Along a line: dx = x * sums * factor + direct.
INLINE void gradient_line(float *dx, const float *x, const float *direct, Window window,
                          Block block, Floats factor) {
    EACH_VECTOR(i, n, block.length, {
        Floats shared = load(x + i, n) * window_sum(window, i, n);
        prefetch(dx + i, block.ahead);
        store(dx + i, multiply_add(shared, factor, load(direct + i, n)), n);
    });
}

// The same window, with a count that the compiler can unroll.
INLINE Window usual(Window window) {
    return (Window){window.first, USUAL_COUNT, window.step};
}

// Sum along all but the last of the window's axes. Gives the one of the two that has the sums.
static float *sum_outer_axes(Block block, float *values, float *spare, bool mirrored) {
    const Lrn *job = block.job;
    int64_t slab = block.pitch * (job->inner > 1 ? job->sizes[2] : 1);
    for (int axis = 1; axis >= 0; slab *= job->sizes[axis--]) {
        int64_t before = (mirrored ? job->after : job->before)[axis], size = job->sizes[axis];
        int64_t after = (mirrored ? job->before : job->after)[axis];
        if (!before && !after)
            continue;
        for (int64_t at = 0, place = 0; at < block.lines * block.pitch; at += slab) {
            int64_t back = least(before, place), on = least(after, size - 1 - place);
            Window window = {values + at - back * slab, back + on + 1, slab};
            EACH_VECTOR(i, n, slab, store(spare + at + i, window_sum(window, i, n), n));
            place = (place + 1) % size;
        }
        float *sums = spare;
        spare = values, values = sums;
    }
    return values;
}

INLINE float *lines_in(const Lrn *job, Scratch scratch, int seat) {
    return (float *)own(scratch, seat) + job->gap;
}

// Each step is a short loop of its own. One long chain for each vector leaves the CPU waiting.
static void find_scales(Block block, float *scales, int seat) {
    const Lrn *job = block.job;
    float *squares = lines_in(job, job->squares, seat);
    for (int64_t line = 0; line < block.lines; line++) {
        const float *x = job->x + block.start + line * block.stride;
        float *to = squares + line * block.pitch;
        EACH_VECTOR(i, n, block.length, store(to + i, load(x + i, n) * load(x + i, n), n));
    }
    squares = sum_outer_axes(block, squares, lines_in(job, job->spare, seat), false);
    const Floats alpha = all(job->alpha), k = all(job->k);
    for (int64_t line = 0; line < block.lines; line++, scales += block.length) {
        Window window = window_of(block, squares, line, false);
        if (window.count == USUAL_COUNT)
            scale_line(scales, usual(window), block.length, alpha, k);
        else
            scale_line(scales, window, block.length, alpha, k);
    }
}

// `to` has `stride` between its lines.
static void divide_block(Block block, float *to, int64_t stride, const float *from,
                         const float *scales) {
    int64_t together = block.stride == block.length ? block.lines : 1;
    for (int64_t line = 0; line < block.lines; line += together)
        divide_by_powers(to + line * stride, from + block.start + line * block.stride,
                         scales + line * block.length, together * block.length, block.job->beta,
                         block.ahead);
}

static void backward(Block block, const float *scales, int seat) {
    const Lrn *job = block.job;
    float *terms = lines_in(job, job->terms, seat), *directs = own(job->direct, seat);
    divide_block(block, directs, block.length, job->dy, scales);
    for (int64_t line = 0; line < block.lines; line++, scales += block.length) {
        const float *x = job->x + block.start + line * block.stride;
        const float *direct = directs + line * block.length;
        float *to = terms + line * block.pitch;
        EACH_VECTOR(i, n, block.length, {
            prefetch(x + i, block.ahead);
            store(to + i, load(direct + i, n) * (load(x + i, n) / load(scales + i, n)), n);
        });
    }
    // A value is in the windows of those that its own window, mirrored, covers.
    terms = sum_outer_axes(block, terms, lines_in(job, job->spare, seat), true);
    const Floats factor = all((float)(-2 * job->beta * job->alpha));
    for (int64_t line = 0; line < block.lines; line++, directs += block.length) {
        const float *x = job->x + block.start + line * block.stride;
        float *dx = job->result + block.start + line * block.stride;
        Window window = window_of(block, terms, line, true);
        if (window.count == USUAL_COUNT)
            gradient_line(dx, x, directs, usual(window), block, factor);
        else
            gradient_line(dx, x, directs, window, block, factor);
    }
}

static Block block_of(const Lrn *job, int64_t task) {
    int64_t strips = pieces(job->inner, job->width), left = task % strips * job->width;
    int64_t first = task / strips * job->group, count = least(job->group, job->outer - first);
    int64_t size = job->sizes[2], lines = count * job->sizes[0] * job->sizes[1];
    int64_t start = first * job->sizes[0] * job->sizes[1] * size * job->inner + left;
    if (job->inner == 1)
        return (Block){job, lines, size, start, size, size + job->gap, lines * size * 4};
    int64_t length = least(job->width, job->inner - left);
    int64_t ahead = strips > 1 ? length : lines * size * length;
    return (Block){job, lines * size, length, start, job->inner, job->width, ahead * 4};
}

static void lrn_block(const void *argument, int64_t task, int seat) {
    const Lrn *job = argument;
    Block block = block_of(job, task);
    float *scales = own(job->scales, seat);
    find_scales(block, scales, seat);
    if (job->dy)
        backward(block, scales, seat);
    else
        divide_block(block, job->result + block.start, block.stride, job->x, scales);
}

void tfc_lrn(const Lrn *job, int threads) {
    int64_t count = pieces(job->outer, job->group) * pieces(job->inner, job->width);
    share_out(lrn_block, job, count, threads);
}
