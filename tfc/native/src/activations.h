// The activations of recurrent cells. Each keeps a NaN, and takes infinity as TensorFlow does.
#pragma once
#include "exponential.h"
#include <math.h>

INLINE Floats sigmoid(Floats x) {
    return 1.0f / (exp_minus_one(-x) + 2.0f);
}

INLINE Floats hyperbolic_tangent(Floats x) {
    Floats grown = exp_minus_one(x + x);
    return grown / (grown + 2.0f);
}

INLINE Floats selu(Floats x) {
    return where(x < 0.0f, exp_minus_one(x) * 1.75809934f, x * 1.05070099f);
}

// Apply an activation to `count` values, a multiple of LANES. `to` may be `from`.
static void activate(Activation activation, float *to, const float *from, int64_t count) {
#define EACH(formula)                                                                              \
    for (int64_t i = 0; i < count; i += LANES) {                                                   \
        Floats x = load(from + i, LANES);                                                          \
        store(to + i, formula, LANES);                                                             \
    }                                                                                              \
    break
    switch (activation) {
    case LINEAR: EACH(x);
    case TANH: EACH(hyperbolic_tangent(x));
    case SIGMOID: EACH(sigmoid(x));
    case HARD_SIGMOID_FIFTH: EACH(clip(x * 0.2f + 0.5f, 0, 1));
    case HARD_SIGMOID_SIXTH: EACH(clip(x + 3.0f, 0, 6) * (1.0f / 6));
    case RELU: EACH(clip(x, 0, INFINITY));
    case RELU6: EACH(clip(x, 0, 6));
    case ELU: EACH(where(x < 0.0f, exp_minus_one(x), x));
    case SELU: EACH(selu(x));
    case SILU: EACH(sigmoid(x) * x);
    case SOFTSIGN: EACH(x / ((Floats)((Words)x << 1 >> 1) + 1.0f));
    }
#undef EACH
}
