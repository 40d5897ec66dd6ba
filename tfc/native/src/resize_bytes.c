// Resampling bytes with 22-bit weights, as Pillow does.
//
// A weight is split into 11-bit halves, so that 16-bit products of two pixels at a time are exact.
// Two taps have two words: their high halves, then their low halves.
#include "resize.h"
#include "turn.h"

enum { HALF_BITS = 11, BITS = 22, BLOCK = 4, MANY_TAPS = 8 };

typedef uint16_t Halves VECTOR(uint16_t, 2 * LANES);

typedef struct {
    Words high, low;
} Sum;

INLINE Sum new_sum(void) {
    return (Sum){{0}, (Words){0} + (1u << (BITS - 1))};
}

INLINE void add_pair(Sum *sum, Words pixels, const uint32_t weights[2]) {
    sum->high += pair_products(pixels, (Words){0} + weights[0]);
    sum->low += pair_products(pixels, (Words){0} + weights[1]);
}

INLINE Ints rounded(Sum sum) {
    return (Ints)((sum.high << HALF_BITS) + sum.low) >> BITS;
}

INLINE void blend_vector(char *to, char *const rows[], const uint32_t *weights, int64_t count,
                         int64_t at, int64_t bytes) {
    Sum sums[4] = {new_sum(), new_sum(), new_sum(), new_sum()};
    for (int64_t tap = 0; tap < count; tap += 2) {
        Words a = {0}, b = {0};
        memcpy(&a, rows[tap] + at, bytes);
        memcpy(&b, rows[tap + 1] + at, bytes);
        Halves front = (Halves)((a & 0xffff) | b << 16), back = (Halves)(a >> 16 | (b & ~0xffffu));
        add_pair(&sums[0], (Words)(front & 0xff), weights + tap);
        add_pair(&sums[1], (Words)(front >> 8), weights + tap);
        add_pair(&sums[2], (Words)(back & 0xff), weights + tap);
        add_pair(&sums[3], (Words)(back >> 8), weights + tap);
    }
    Words result =
        clipped_bytes(rounded(sums[0]), rounded(sums[1]), rounded(sums[2]), rounded(sums[3]));
    memcpy(to + at, &result, bytes);
}

void blend_bytes(char *to, char *const rows[], const uint32_t *weights, int64_t count,
                 int64_t length) {
    const int64_t whole = sizeof(Words);
    if (length < whole)
        blend_vector(to, rows, weights, count, 0, length);
    else
        for (int64_t at = 0; at < length; at += whole) // The last may overlap the one before.
            blend_vector(to, rows, weights, count, least(at, length - whole), whole);
}

INLINE Words byte_at(const Words *turned, int64_t at) {
    return turned[at / 4] >> (uint32_t)(at % 4 * 8) & 0xff;
}

// For each two of TURN pixels and each channel, a vector whose lanes hold both values as int16.
INLINE void pair_up(Words *restrict paired, const Words *restrict turned, int64_t channels) {
    UNROLLED for (int x = 0; x < TURN; x += 4, turned += channels, paired += 2 * channels) {
        for (int64_t c = 0; c < channels; c++) {
            paired[c] = byte_at(turned, c) | byte_at(turned, channels + c) << 16;
            paired[channels + c] =
                byte_at(turned, 2 * channels + c) | byte_at(turned, 3 * channels + c) << 16;
        }
    }
}

// Pair up the pixels of `span`, and a few more where the row has them. `spare` is for turning.
INLINE void read_pairs(Words *paired, Words *spare, char *const from[], const int32_t span[2],
                       int64_t width, int64_t channels) {
    char *rows[LANES];
    memcpy(rows, from, sizeof rows);
    int64_t x = span[0], stop = span[1];
    for (; x < stop && x + TURN <= width; x += TURN, paired += TURN / 2 * channels) {
        Words in_registers[4 * BLOCK], *turned = channels <= BLOCK ? in_registers : spare;
        for (int64_t c = 0; c < channels; c++)
            turn_in_once(turned + 4 * c, rows, x * channels + c * TURN, TURN);
        pair_up(paired, turned, channels);
    }
    if (x < stop) {
        turn_in(spare, from, x * channels, (stop - x) * channels);
        pair_up(paired, spare, channels);
    }
}

// One output pixel's sums for `block` of its channels.
INLINE void sum_pairs(Ints *totals, const Words *pairs, const uint32_t *weights, int64_t count,
                      int64_t channels, int block) {
    Sum sums[BLOCK] = {new_sum(), new_sum(), new_sum(), new_sum()};
    for (int64_t tap = 0; tap < count; tap += 2, pairs += channels)
        UNROLLED for (int c = 0; c < block; c++) add_pair(&sums[c], pairs[c], weights + tap);
    UNROLLED for (int c = 0; c < block; c++) totals[c] = rounded(sums[c]);
}

// Here an output's taps are neighbours, and the first is at an even place.
INLINE void across(const Resize *job, char *const to[], char *const from[], int seat,
                   int64_t channels) {
    const Taps taps = job->across;
    Words *turned = own(job->turned, seat), *paired = own(job->paired, seat);
    Ints *totals = own(job->totals, seat);
    const int32_t *span = taps.spans;
    const int64_t y_step = job->source.y_step;
    const char *top = from[0];
    const bool reads_ahead = job->across_first && taps.count >= MANY_TAPS;
    for (int64_t left = 0; left < job->target.width; left += taps.piece, span += 2) {
        int64_t first = span[0], outputs = least(taps.piece, job->target.width - left), skew = 0;
        read_pairs(paired, turned, from, span, job->source.width, channels);
        for (int64_t x = 0; x < outputs; x++) {
            int64_t row = (left + x) * taps.count, c = 0;
            const Words *pairs = paired + ((taps.indices[row] - first) >> 1) * channels;
            const uint32_t *weights = (const uint32_t *)taps.weights + row;
            // The next rows arrive during these sums: half of them with each output.
            if (reads_ahead) {
                int64_t at = taps.indices[row] * channels + (skew ^= y_step);
                UNROLLED for (int r = 0; r < LANES; r += 2)
                    prefetch(top, at + (LANES + r) * y_step);
            }
            int block = channels < BLOCK ? (int)channels : BLOCK;
            for (; c + block <= channels; c += block)
                sum_pairs(totals + x * channels + c, pairs + c, weights, taps.count, channels,
                          block);
            for (; c < channels; c++)
                sum_pairs(totals + x * channels + c, pairs + c, weights, taps.count, channels, 1);
        }
        Words *bytes = (Words *)totals;
        for (int64_t i = 0; i < outputs * channels; i += 4)
            bytes[i / 4] = clipped_bytes(totals[i], totals[i + 1], totals[i + 2], totals[i + 3]);
        turn_out(to, bytes, left * channels, outputs * channels);
    }
}

void across_bytes(const Resize *job, char *const to[], char *const from[], int seat) {
    int64_t channels = job->source.channels;
    if (channels > BLOCK)
        across(job, to, from, seat, channels);
    else if (channels == 4)
        across(job, to, from, seat, 4);
    else if (channels == 3)
        across(job, to, from, seat, 3);
    else if (channels == 2)
        across(job, to, from, seat, 2);
    else
        across(job, to, from, seat, 1);
}
