// Finding and copying the rows of an array that has any strides.
#pragma once
#include "common.h"

typedef struct {
    char *data;
    int64_t x_step, channel_step;
} Row;

// `plane` counts through the batch and the planes.
INLINE Row row_of(const Pixels *p, int64_t plane, int64_t z, int64_t y) {
    int64_t start = plane / p->planes * p->batch_step + plane % p->planes * p->plane_step;
    return (Row){p->data + start + z * p->z_step + y * p->y_step, p->x_step, p->channel_step};
}

// A row like those of `p`, with no gaps.
INLINE Row dense_row(const Pixels *p, char *data) {
    return (Row){data, p->channels * p->item_size, p->item_size};
}

INLINE bool is_dense(const Pixels *p) {
    return p->channel_step == p->item_size && p->x_step == p->channels * p->item_size;
}

// Fill a row that is shaped like those of `p`, from the given columns or else from the same ones.
INTERNAL void copy_row(const Pixels *p, Row to, Row from, const int32_t *columns);
