// What Python calls. cffi reads this file too, without its preprocessor lines.
//
// A kernel trusts its job: the module that fills it in has checked every size, stride and index.
// It allocates nothing, and its result does not depend on the number of threads.
#pragma once
#include <stdint.h>

enum { MOST_THREADS = 8, MOST_LANES = 8, PANEL = 16 };

// Working memory: `size` bytes for each thread.
typedef struct {
    char *data;
    int64_t size;
} Scratch;

// An array of [batch, planes, depth, height, width, channels]. Strides are in bytes.
typedef struct {
    char *data;
    int64_t batch, planes, depth, height, width, channels;
    int64_t batch_step, plane_step, z_step, y_step, x_step, channel_step;
    int64_t item_size;
} Pixels;

// Along one axis, the `count` inputs of each output and their weights. Outputs are taken `piece`
// at a time, and `spans` has the first input of each piece and the one after its last.
typedef struct {
    int64_t count, piece;
    const int32_t *indices, *spans;
    const void *weights;
} Taps;

typedef enum { UINT8, UINT16, INT16, FLOAT32, FLOAT64 } Type; // The last is only read.

typedef enum {
    FIXED,  // Bytes, rounded after each pass. Each two weights are split into four int16.
    SINGLE, // float32 weights and sums, rounded at the end.
    LERP,   // As SINGLE, but of two taps, as a + (b - a) * the second weight.
    DOUBLE, // uint16, rounded after each pass, with float64 weights and sums.
} Sums;

typedef struct {
    Pixels source, target;
    Type source_type, target_type;
    Sums sums;
    int across_first;
    Taps deep, down, across; // `deep` and `across` may have a count of 0, and are then left out.
    const int32_t *rows;     // The source's rows that are read at all. `down` indexes these.
    Scratch pointers;        // One for each tap of `deep` or `down`.
    Scratch gathered;        // A source row for each tap of `deep`.
    Scratch before, after;   // MOST_LANES rows of the old width, and of the new.
    Scratch middle;          // What a piece of `down` reads, or nothing if that is the source.
    Scratch turned, paired, totals; // Vectors for a piece of `across`.
} Resize;

typedef struct {
    Pixels source, target;
    int64_t band; // The rows of one task.
    const int32_t *slices, *rows, *columns;
} Pick;

// Each of the taps has a count of 2, and float32 weights.
typedef struct {
    Pixels source, target;
    int is_signed;
    Taps deep, down, across;
} Vote;

// Arrays are [outer, sizes[0], sizes[1], sizes[2], inner], and the window lies along `sizes`.
typedef struct {
    const float *x, *dy; // With `dy`, the result is the gradient.
    float *result;
    int64_t outer, sizes[3], inner, before[3], after[3];
    float k, alpha;
    double beta;
    int64_t group, width;          // How much of `outer` and of `inner` one task takes.
    int64_t gap;                   // Zeros around each line in scratch memory, where `inner` is 1.
    Scratch squares, spare, terms; // Lines with gaps, which start as zeros.
    Scratch scales, direct;        // Lines without.
} Lrn;

typedef enum { SIMPLE, LSTM, GRU, GRU_RESET_AFTER } Kind;

typedef enum {
    LINEAR,
    TANH,
    SIGMOID,
    HARD_SIGMOID_FIFTH,
    HARD_SIGMOID_SIXTH,
    RELU,
    RELU6,
    ELU,
    SELU,
    SILU,
    SOFTSIGN,
} Activation;

// What a masked step gives: the state, zeros, or the last output, which is zeros at first.
typedef enum { MASKED_STATE, MASKED_ZERO, MASKED_PREVIOUS } Masked;

// One cell over a batch of sequences. Strides are in items, and negative to go backwards.
typedef struct {
    Kind kind;
    Activation activation, gate_activation;
    Masked masked;
    int64_t units, padded, columns;         // Each gate has `padded` columns, a multiple of PANEL.
    const float *kernel, *recurrent_kernel; // [columns / PANEL, inputs, PANEL]
    const float *bias, *recurrent_bias;     // The second is for GRU_RESET_AFTER.
    const float *x;
    const uint8_t *mask;
    float *y;
    int64_t x_row, x_step, mask_row, mask_step, y_row, y_step;
    float *output, *memory; // The state, [batch, padded], which is updated in place.
} Direction;

typedef struct {
    Direction directions[2];
    int64_t count, batch, steps, features;
    int64_t group, chunk; // The sequences of one task, and the steps that are driven at once.
    Scratch driven;       // [chunk, group, columns]
    Scratch gates;        // [group, columns]
    Scratch seen;         // A byte for each sequence: whether one of its steps has counted.
} Recur;

int tfc_has_avx2(void);
void tfc_resize(const Resize *job, int threads);
void tfc_pick(const Pick *job, int threads);
void tfc_vote(const Vote *job, int threads);
void tfc_lrn(const Lrn *job, int threads);
void tfc_recur(const Recur *job, int threads);
