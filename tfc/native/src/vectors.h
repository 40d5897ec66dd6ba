// Vectors of the width that this build has, and the few operations that need intrinsics.
#pragma once
#include "common.h"

#if defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#elif defined(__x86_64__)
#include <emmintrin.h>
#define LANES 4
#else
#include <arm_neon.h>
#define LANES 4
#endif

// Any address may be read as one of these.
#define VECTOR(item, count)                                                                        \
    __attribute__((vector_size(sizeof(item) * (count)), aligned(1), may_alias))
typedef float Floats VECTOR(float, LANES);
typedef int32_t Ints VECTOR(int32_t, LANES);
typedef uint32_t Words VECTOR(uint32_t, LANES);

// Run a statement for each vector of `total` items: it starts at `i` and has `n` items. The
// statement appears twice, so that `n` is a constant in all but the last turn.
#define EACH_VECTOR(i, n, total, ...)                                                              \
    do {                                                                                           \
        int64_t i = 0;                                                                             \
        for (const int64_t n = LANES; i + n <= (total); i += n) {                                  \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const int64_t n = (total) - i;                                                             \
        if (n) {                                                                                   \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

INLINE Floats all(float value) {
    return value - (Floats){0};
}

INLINE Ints first_lanes(int64_t count) {
    static const int32_t places[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return *(const Ints *)places < (int32_t)count;
}

// The first `count` lanes; the others are zero. No memory past them is touched.
INLINE Floats load(const void *from, int64_t count) {
    if (count == LANES)
        return *(const Floats *)from;
#ifdef __AVX2__
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
    Floats part = {0};
    memcpy(&part, from, count * sizeof(float));
    return part;
#endif
}

INLINE void store(void *to, Floats value, int64_t count) {
    if (count == LANES)
        *(Floats *)to = value;
    else
#ifdef __AVX2__
        _mm256_maskstore_ps(to, (__m256i)first_lanes(count), value);
#else
        memcpy(to, &value, count * sizeof(float));
#endif
}

// a * b + c. The compiler is told to fuse nothing itself, so a sum rounds alike wherever it is.
INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX2__)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(__x86_64__)
    return a * b + c;
#else
    return vfmaq_f32(c, a, b);
#endif
}

INLINE Floats where(Ints mask, Floats yes, Floats no) {
    return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no));
}

// A NaN stays.
INLINE Floats clip(Floats x, float low, float high) {
#if defined(__AVX2__)
    return _mm256_min_ps(all(high), _mm256_max_ps(all(low), x));
#elif defined(__x86_64__)
    return _mm_min_ps(all(high), _mm_max_ps(all(low), x));
#else
    return vminq_f32(all(high), vmaxq_f32(all(low), x));
#endif
}

INLINE bool every(Ints mask) {
#if defined(__AVX2__)
    return _mm256_movemask_ps((__m256)mask) == 0xff;
#elif defined(__x86_64__)
    return _mm_movemask_ps((__m128)mask) == 0xf;
#else
    return vminvq_u32((uint32x4_t)mask);
#endif
}

INLINE Floats square_root(Floats x) {
#if defined(__AVX2__)
    return _mm256_sqrt_ps(x);
#elif defined(__x86_64__)
    return _mm_sqrt_ps(x);
#else
    return vsqrtq_f32(x);
#endif
}

// 1 / sqrt(x), to 11 bits or more.
INLINE Floats rough_inverse_root(Floats x) {
#if defined(__AVX2__)
    return _mm256_rsqrt_ps(x);
#elif defined(__x86_64__)
    return _mm_rsqrt_ps(x);
#else
    Floats guess = vrsqrteq_f32(x);
    return guess * vrsqrtsq_f32(x * guess, guess);
#endif
}

// Each lane holds two int16. Gives the sum of their two products.
INLINE Words pair_products(Words a, Words b) {
#if defined(__AVX2__)
    return (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__x86_64__)
    return (Words)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (Words)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#endif
}

// Each lane's four bytes are that lane of a, b, c and d, clipped to a byte.
INLINE Words clipped_bytes(Ints a, Ints b, Ints c, Ints d) {
#if defined(__AVX2__)
    __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b),
                                        _mm256_packs_epi32((__m256i)c, (__m256i)d));
    __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return (Words)_mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
#elif defined(__x86_64__)
    __m128i bytes = _mm_packus_epi16(_mm_packs_epi32((__m128i)a, (__m128i)c),
                                     _mm_packs_epi32((__m128i)b, (__m128i)d));
    bytes = _mm_unpacklo_epi8(bytes, _mm_srli_si128(bytes, 8));
    return (Words)_mm_unpacklo_epi16(bytes, _mm_srli_si128(bytes, 8));
#else
    uint8x8_t ac = vqmovun_s16(vqmovn_high_s32(vqmovn_s32(a), c));
    uint8x8_t bd = vqmovun_s16(vqmovn_high_s32(vqmovn_s32(b), d));
    uint16x4_t ab = (uint16x4_t)vzip1_u8(ac, bd), cd = (uint16x4_t)vzip2_u8(ac, bd);
    return (Words)vcombine_u16(vzip1_u16(ab, cd), vzip2_u16(ab, cd));
#endif
}
