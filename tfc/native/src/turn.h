// Turning LANES rows on their side, so that a vector holds the same four bytes of each row.
//
// A sum along a row is then a sum of whole vectors, whatever the number of channels.
#pragma once
#include "vectors.h"

enum { TURN = 16 }; // Bytes of each row at a time.
typedef uint32_t Quad VECTOR(uint32_t, 4);

#if LANES == 8
#define MIX(x, y, a, b, c, d) __builtin_shufflevector(x, y, a, b, c, d, a + 4, b + 4, c + 4, d + 4)
#else
#define MIX(x, y, a, b, c, d) __builtin_shufflevector(x, y, a, b, c, d)
#endif

// Transpose four by four words, in each half of a wide vector.
INLINE void transpose(Words to[4], const Words from[4]) {
    Words a = MIX(from[0], from[1], 0, LANES, 1, LANES + 1);
    Words b = MIX(from[2], from[3], 0, LANES, 1, LANES + 1);
    Words c = MIX(from[0], from[1], 2, LANES + 2, 3, LANES + 3);
    Words d = MIX(from[2], from[3], 2, LANES + 2, 3, LANES + 3);
    to[0] = MIX(a, b, 0, 1, LANES, LANES + 1);
    to[1] = MIX(a, b, 2, 3, LANES + 2, LANES + 3);
    to[2] = MIX(c, d, 0, 1, LANES, LANES + 1);
    to[3] = MIX(c, d, 2, 3, LANES + 2, LANES + 3);
}

INLINE void turn_in_once(Words to[4], char *const rows[LANES], int64_t at, int64_t bytes) {
    Quad parts[LANES] = {0};
    Words joined[4];
    UNROLLED for (int r = 0; r < LANES; r++) memcpy(&parts[r], rows[r] + at, bytes);
    UNROLLED for (int r = 0; r < 4; r++)
#if LANES == 8
        joined[r] = __builtin_shufflevector(parts[r], parts[r + 4], 0, 1, 2, 3, 4, 5, 6, 7);
#else
        joined[r] = parts[r];
#endif
    transpose(to, joined);
}

INLINE void turn_out_once(char *const rows[LANES], const Words from[4], int64_t at, int64_t bytes) {
    Words joined[4];
    transpose(joined, from);
    UNROLLED for (int r = 0; r < LANES; r++)
        memcpy(rows[r] + at, (char *)&joined[r % 4] + r / 4 * TURN, bytes);
}

// Both directions take vectors four at a time, so up to three more than `bytes` fill.
INLINE void turn_in(Words *to, char *const given[LANES], int64_t at, int64_t bytes) {
    char *rows[LANES]; // A copy that no store can change stays in registers.
    memcpy(rows, given, sizeof rows);
    for (; bytes >= TURN; to += 4, at += TURN, bytes -= TURN)
        turn_in_once(to, rows, at, TURN);
    if (bytes)
        turn_in_once(to, rows, at, bytes);
}

INLINE void turn_out(char *const given[LANES], const Words *from, int64_t at, int64_t bytes) {
    char *rows[LANES];
    memcpy(rows, given, sizeof rows);
    for (; bytes >= TURN; from += 4, at += TURN, bytes -= TURN)
        turn_out_once(rows, from, at, TURN);
    if (bytes)
        turn_out_once(rows, from, at, bytes);
}
