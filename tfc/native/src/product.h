// Rows times a matrix that is packed in panels, for the gates of recurrent cells.
//
// Each sum runs from its first term to its last, so a row's result does not depend on the others.
#pragma once
#include "vectors.h"

// to = start + from @ weights. Each has its own distance between rows, in items.
typedef struct {
    float *to;
    const float *start, *from, *weights;
    int64_t to_row, start_row, from_row;
    int64_t rows, inputs, columns;
    bool backwards; // Take the last columns first, if they are still in the cache from last time.
} Product;

enum { MOST_ROWS = 6, MOST_VECTORS = 8 };

// As many sums as fit into registers: `rows` by `vectors`.
INLINE void multiply_tile(const Product *p, int64_t row, int64_t column, int rows, int vectors) {
    Floats sums[MOST_ROWS][MOST_VECTORS];
    const int64_t inputs = p->inputs, from_row = p->from_row;
    const float *from = p->from + row * from_row;
    const float *weights = p->weights + column / PANEL * PANEL * inputs + column % PANEL;
    UNROLLED for (int r = 0; r < rows; r++) {
        const float *start = p->start + (row + r) * p->start_row + column;
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = load(start + v * LANES, LANES);
    }
    for (int64_t k = 0; k < inputs; k++, weights += PANEL)
        UNROLLED for (int r = 0; r < rows; r++) {
            Floats value = all(from[r * from_row + k]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                const float *at = weights + v * LANES / PANEL * PANEL * inputs + v * LANES % PANEL;
                sums[r][v] = multiply_add(value, load(at, LANES), sums[r][v]);
            }
        }
    UNROLLED for (int r = 0; r < rows; r++) {
        float *to = p->to + (row + r) * p->to_row + column;
        UNROLLED for (int v = 0; v < vectors; v++) store(to + v * LANES, sums[r][v], LANES);
    }
}

// A few rows, over a strip of columns.
INLINE void multiply_rows(const Product *p, int64_t row, int64_t column, int64_t stop, int rows,
                          int vectors) {
    UNROLLED for (int v = vectors; v >= 2; v /= 2) {
        for (; column + v * LANES <= stop; column += v * LANES)
            multiply_tile(p, row, column, rows, v);
    }
}

static void multiply(Product p) {
    const int64_t width = MOST_VECTORS * LANES, strips = pieces(p.columns, width);
    for (int64_t strip = 0; strip < strips; strip++) {
        int64_t column = (p.backwards ? strips - 1 - strip : strip) * width, row = 0;
        int64_t stop = least(column + width, p.columns);
        for (; row + MOST_ROWS <= p.rows && row + 8 != p.rows; row += MOST_ROWS)
            multiply_rows(&p, row, column, stop, MOST_ROWS, 2);
        for (; row + 4 <= p.rows; row += 4)
            multiply_rows(&p, row, column, stop, 4, 2);
        for (; row + 2 <= p.rows; row += 2)
            multiply_rows(&p, row, column, stop, 2, 4);
        if (row < p.rows)
            multiply_rows(&p, row, column, stop, 1, MOST_VECTORS);
    }
}
