// Resampling in floating point. Rows between the passes are float32.
#include "resize.h"
#include "turn.h"

enum { BLOCK = 4 };

typedef uint8_t Bytes VECTOR(uint8_t, LANES);
typedef uint16_t Unsigned VECTOR(uint16_t, LANES);
typedef int16_t Signed VECTOR(int16_t, LANES);
typedef double Doubles VECTOR(double, LANES);

INLINE Floats load_as(Type type, const char *row, int64_t at, int64_t count) {
    if (type == FLOAT32)
        return load(row + at * 4, count);
    if (type == FLOAT64) {
        Doubles doubles = {0};
        memcpy(&doubles, row + at * 8, count * 8);
        return __builtin_convertvector(doubles, Floats);
    }
    if (type == UINT8) {
        Bytes bytes = {0};
        memcpy(&bytes, row + at, count);
        return __builtin_convertvector(__builtin_convertvector(bytes, Ints), Floats);
    }
    Unsigned bits = {0};
    memcpy(&bits, row + at * 2, count * 2);
    Ints wide = type == INT16 ? __builtin_convertvector((Signed)bits, Ints)
                              : __builtin_convertvector(bits, Ints);
    return __builtin_convertvector(wide, Floats);
}

INLINE void round_vector(char *to, const char *from, Type type, int64_t at, int64_t count) {
    float low = type == INT16 ? INT16_MIN : 0;
    float high = type == UINT8 ? UINT8_MAX : type == INT16 ? INT16_MAX : UINT16_MAX;
    Floats raised = clip(load(from + at * 4, count) + 0.5f, low, high);
    Ints whole = __builtin_convertvector(raised, Ints);
    if (type == INT16) // The conversion rounds toward zero, and a true comparison is -1.
        whole += __builtin_convertvector(whole, Floats) > raised;
    Bytes bytes = __builtin_convertvector(whole, Bytes);
    Unsigned halves = __builtin_convertvector(whole, Unsigned);
    if (type == UINT8)
        memcpy(to + at, &bytes, count);
    else
        memcpy(to + at * 2, &halves, count * 2);
}

void round_floats(char *to, const char *from, Type type, int64_t length) {
    if (type == UINT8)
        EACH_VECTOR(i, n, length, round_vector(to, from, UINT8, i, n));
    else if (type == UINT16)
        EACH_VECTOR(i, n, length, round_vector(to, from, UINT16, i, n));
    else
        EACH_VECTOR(i, n, length, round_vector(to, from, INT16, i, n));
}

// `block` vectors of `n` items each.
INLINE void blend_block(char *to, char *const rows[], Type type, const float *weights,
                        int64_t count, int64_t at, int block, int64_t n) {
    Floats sums[BLOCK] = {0};
    for (int64_t tap = 0; tap < count; tap++)
        UNROLLED for (int v = 0; v < block; v++) sums[v] =
            multiply_add(load_as(type, rows[tap], at + v * LANES, n), all(weights[tap]), sums[v]);
    UNROLLED for (int v = 0; v < block; v++) store(to + (at + v * LANES) * 4, sums[v], n);
}

INLINE void blend_typed(char *to, char *const rows[], Type type, const float *weights,
                        int64_t count, int64_t length) {
    int64_t at = 0;
    for (; at + BLOCK * LANES <= length; at += BLOCK * LANES)
        blend_block(to, rows, type, weights, count, at, BLOCK, LANES);
    EACH_VECTOR(i, n, length - at, blend_block(to, rows, type, weights, count, at + i, 1, n));
}

void blend_floats(char *to, char *const rows[], Type type, const float *weights, int64_t count,
                  int64_t length) {
    switch (type) {
    case UINT8: blend_typed(to, rows, UINT8, weights, count, length); break;
    case UINT16: blend_typed(to, rows, UINT16, weights, count, length); break;
    case INT16: blend_typed(to, rows, INT16, weights, count, length); break;
    case FLOAT32: blend_typed(to, rows, FLOAT32, weights, count, length); break;
    case FLOAT64: blend_typed(to, rows, FLOAT64, weights, count, length); break;
    }
}

// Nothing is fused, so that this rounds as TensorFlow's bilinear resize does.
INLINE Floats lerp(Floats a, Floats b, float weight) {
    return a + (b - a) * weight;
}

void lerp_floats(char *to, char *const rows[2], float weight, int64_t length) {
    const char *a = rows[0], *b = rows[1];
    EACH_VECTOR(i, n, length,
                store(to + i * 4, lerp(load(a + i * 4, n), load(b + i * 4, n), weight), n));
}

// A sum of uint16 values, rounded and clipped.
INLINE Floats rounded(const Doubles *sum) {
    Ints whole = __builtin_convertvector(*sum + 0.5, Ints);
    return clip(__builtin_convertvector(whole, Floats), 0, UINT16_MAX);
}

void blend_doubles(char *to, char *const rows[], Type type, const double *weights, int64_t count,
                   int64_t length) {
    EACH_VECTOR(i, n, length, {
        Doubles sum = {0};
        for (int64_t tap = 0; tap < count; tap++)
            sum += __builtin_convertvector(load_as(type, rows[tap], i, n), Doubles) * weights[tap];
        store(to + i * 4, rounded(&sum), n);
    });
}

// One output pixel's taps, in turned rows that start at pixel `first`.
typedef struct {
    const Floats *turned;
    const int32_t *indices;
    int64_t first, count, channels;
} Window;

INLINE const Floats *pixel_of(Window window, int64_t tap) {
    return window.turned + (window.indices[tap] - window.first) * window.channels;
}

INLINE void sum_singles(Floats *totals, Window window, const float *weights, int64_t c, int block) {
    Floats sums[BLOCK] = {0};
    for (int64_t tap = 0; tap < window.count; tap++)
        UNROLLED for (int v = 0; v < block; v++) sums[v] =
            multiply_add(pixel_of(window, tap)[c + v], all(weights[tap]), sums[v]);
    UNROLLED for (int v = 0; v < block; v++) totals[c + v] = sums[v];
}

INLINE void sum_doubles(Floats *totals, Window window, const double *weights) {
    for (int64_t c = 0; c < window.channels; c++) {
        Doubles sum = {0};
        for (int64_t tap = 0; tap < window.count; tap++)
            sum += __builtin_convertvector(pixel_of(window, tap)[c], Doubles) * weights[tap];
        totals[c] = rounded(&sum);
    }
}

INLINE void sum_piece(const Resize *job, Floats *totals, const Floats *turned, int64_t first,
                      int64_t left, int64_t outputs, int64_t channels) {
    const Taps taps = job->across;
    const Sums sums = job->sums;
    for (int64_t x = 0; x < outputs; x++, totals += channels) {
        int64_t row = (left + x) * taps.count, c = 0;
        Window window = {turned, taps.indices + row, first, taps.count, channels};
        if (sums == DOUBLE) {
            sum_doubles(totals, window, (const double *)taps.weights + row);
            continue;
        }
        const float *weights = (const float *)taps.weights + row;
        if (sums == LERP) {
            const Floats *a = pixel_of(window, 0), *b = pixel_of(window, 1);
            for (float weight = weights[1]; c < channels; c++)
                totals[c] = lerp(a[c], b[c], weight);
        }
        for (; c + BLOCK <= channels; c += BLOCK)
            sum_singles(totals, window, weights, c, BLOCK);
        switch (channels - c) {
        case 1: sum_singles(totals, window, weights, c, 1); break;
        case 2: sum_singles(totals, window, weights, c, 2); break;
        case 3: sum_singles(totals, window, weights, c, 3); break;
        }
    }
}

void across_floats(const Resize *job, char *const to[], char *const from[], int seat) {
    Floats *turned = own(job->turned, seat), *totals = own(job->totals, seat);
    int64_t channels = job->source.channels, size = channels * 4, piece = job->across.piece;
    const int32_t *span = job->across.spans;
    for (int64_t left = 0; left < job->target.width; left += piece, span += 2) {
        int64_t outputs = least(piece, job->target.width - left);
        turn_in((Words *)turned, from, span[0] * size, (span[1] - span[0]) * size);
        if (channels == 1)
            sum_piece(job, totals, turned, span[0], left, outputs, 1);
        else if (channels == 3)
            sum_piece(job, totals, turned, span[0], left, outputs, 3);
        else
            sum_piece(job, totals, turned, span[0], left, outputs, channels);
        turn_out(to, (Words *)totals, left * size, outputs * size);
    }
}
