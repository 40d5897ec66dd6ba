// Small things that every kernel uses.
#pragma once
#include "kernels.h"
#include <stdbool.h>
#include <string.h>

// For functions that are fast only once a constant argument has been folded into them.
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define INTERNAL __attribute__((visibility("hidden")))

INLINE int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

INLINE int64_t pieces(int64_t total, int64_t piece) {
    return (total + piece - 1) / piece;
}

// Have memory on its way to the second cache. It need not exist, since this never faults.
INLINE void prefetch(const void *base, int64_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)base + bytes), 0, 2);
}

// `seat` tells the threads of one call apart.
INLINE void *own(Scratch scratch, int seat) {
    return scratch.data + seat * scratch.size;
}

typedef void Task(const void *job, int64_t number, int seat);

// Run tasks 0 to `count - 1` on this thread and up to `threads - 1` helpers.
INTERNAL void share_out(Task *task, const void *job, int64_t count, int threads);
