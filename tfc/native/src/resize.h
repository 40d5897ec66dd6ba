// The passes of a resize, in bytes and in floats.
#pragma once
#include "vectors.h"

// Resample LANES dense rows along their length. A row may be given more than once.
INTERNAL void across_bytes(const Resize *job, char *const to[], char *const from[], int seat);
INTERNAL void across_floats(const Resize *job, char *const to[], char *const from[], int seat);

// Sum `count` dense rows of `length` items, each times its weight.
INTERNAL void blend_bytes(char *to, char *const rows[], const uint32_t *weights, int64_t count,
                          int64_t length);
INTERNAL void blend_floats(char *to, char *const rows[], Type type, const float *weights,
                           int64_t count, int64_t length);
INTERNAL void lerp_floats(char *to, char *const rows[2], float weight, int64_t length);
INTERNAL void blend_doubles(char *to, char *const rows[], Type type, const double *weights,
                            int64_t count, int64_t length);

// Round and clip a row of floats to integers of `type`. `to` may be `from`.
INTERNAL void round_floats(char *to, const char *from, Type type, int64_t length);
