// Powers and logarithms of vectors, to a few units in the last place.
#pragma once
#include "vectors.h"

#define LN2 0.693147181f
#define ROUNDER 12582912.0f // Adding 1.5 * 2^23 leaves the nearest integer in the lowest bits.

// 2^n for `rounded` = n + ROUNDER, with n from -127, which gives 0, to 128, which gives infinity.
INLINE Floats power_of_two(Floats rounded) {
    return (Floats)(((Words)rounded + 127) << 23);
}

// e^x - 1 by its series, for x within ln(2) / 2 of zero.
INLINE Floats small_expm1(Floats x) {
    const float factors[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2};
    Floats sum = all(1.0f / 5040);
    UNROLLED for (int i = 0; i < 5; i++) sum = multiply_add(sum, x, all(factors[i]));
    return multiply_add(sum, x * x, x);
}

// e^x - 1. It stops growing just short of the largest float, and a NaN stays.
INLINE Floats exp_minus_one(Floats x) {
    const float coarse = 0.693359375f, fine = -2.12194440e-4f; // n * coarse is exact.
    x = clip(x, -80.0f, 88.3f);
    Floats rounded = multiply_add(x, all(1 / LN2), all(ROUNDER)), n = rounded - ROUNDER;
    Floats rest = multiply_add(n, all(-fine), multiply_add(n, all(-coarse), x));
    Floats power = power_of_two(rounded);
    return multiply_add(power, small_expm1(rest), power - 1.0f);
}

// log2(x) of a positive, normal x: an integer in `whole`, plus a result within 1/2 of zero.
INLINE Floats split_log2(Floats x, Floats *whole) {
    const uint32_t root_of_half = 0x3f3504f3;
    Ints exponent = (Ints)((Words)x - root_of_half) >> 23;
    Floats mantissa = (Floats)((Words)x - ((Words)exponent << 23));
    *whole = __builtin_convertvector(exponent, Floats);
    // ln(m) = 2 * (t + t^3 / 3 + t^5 / 5 + ...)
    Floats t = (mantissa - 1.0f) / (mantissa + 1.0f), sum = all(2 / LN2 / 9);
    UNROLLED for (int odd = 7; odd > 0; odd -= 2) sum =
        multiply_add(sum, t * t, all(2 / LN2 / (float)odd));
    return sum * t;
}
