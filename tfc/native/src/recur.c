// Keras's recurrent cells over sequences. A task takes a group of sequences in one direction.
//
// The input's share of the gates, `driven`, is computed for a chunk of steps at once.
#include "activations.h"
#include "product.h"

typedef struct {
    const Direction *cell;
    int64_t first, rows, step;
    float *driven, *gates;  // This step's, with `columns` for each sequence.
    float *output, *memory; // Of the group.
} Step;

#define AT(values) (*(Floats *)((values) + i))
#define EACH_UNIT for (int64_t i = 0; i < padded; i += LANES)

static bool counts(const Step *s, int64_t row) {
    const Direction *cell = s->cell;
    return !cell->mask || cell->mask[(s->first + row) * cell->mask_row + s->step * cell->mask_step];
}

// gates = start + from @ recurrent_kernel, for `count` gates from `gate` on.
static void feed_back(const Step *s, const float *start, int64_t start_row, const float *from,
                      int64_t from_row, int64_t gate, int64_t count) {
    const Direction *cell = s->cell;
    int64_t column = gate * cell->padded;
    multiply((Product){
        .to = s->gates + column,
        .start = start + column,
        .from = from,
        .weights = cell->recurrent_kernel + column * cell->units,
        .to_row = cell->columns,
        .start_row = start_row,
        .from_row = from_row,
        .rows = s->rows,
        .inputs = cell->units,
        .columns = count * cell->padded,
        .backwards = s->step % 2,
    });
}

static void finish_lstm(const Direction *cell, float *gates, float *output, float *memory) {
    const int64_t padded = cell->padded;
    float *write = gates, *keep = write + padded, *candidate = keep + padded;
    float *show = candidate + padded;
    activate(cell->gate_activation, write, write, 2 * padded);
    activate(cell->activation, candidate, candidate, padded);
    activate(cell->gate_activation, show, show, padded);
    EACH_UNIT AT(memory) = multiply_add(AT(keep), AT(memory), AT(write) * AT(candidate));
    activate(cell->activation, output, memory, padded);
    EACH_UNIT AT(output) *= AT(show);
}

// Without `reset_after`, the candidate's product needs the reset gate first.
static void feed_back_gru(const Step *s) {
    const Direction *cell = s->cell;
    const int64_t padded = cell->padded, columns = cell->columns;
    feed_back(s, s->driven, columns, s->output, padded, 0, 2);
    for (int64_t row = 0; row < s->rows; row++) {
        float *update = s->gates + row * columns, *reset = update + padded;
        activate(cell->gate_activation, update, update, 2 * padded);
        EACH_UNIT AT(reset) *= AT(s->output + row * padded);
    }
    feed_back(s, s->driven, columns, s->gates + padded, columns, 2, 1);
}

static void finish_gru(const Direction *cell, float *gates, const float *driven, float *output) {
    const int64_t padded = cell->padded;
    float *update = gates, *reset = update + padded, *candidate = reset + padded;
    if (cell->kind == GRU_RESET_AFTER) {
        EACH_UNIT AT(update) += AT(driven), AT(reset) += AT(driven + padded);
        activate(cell->gate_activation, update, update, 2 * padded);
        EACH_UNIT AT(candidate) = multiply_add(AT(reset), AT(candidate), AT(driven + 2 * padded));
    }
    activate(cell->activation, candidate, candidate, padded);
    EACH_UNIT AT(output) = multiply_add(AT(update), AT(output), (1 - AT(update)) * AT(candidate));
}

static void advance(const Step *s) {
    const Direction *cell = s->cell;
    const int64_t padded = cell->padded, columns = cell->columns;
    if (cell->kind == GRU)
        feed_back_gru(s);
    else if (cell->kind == GRU_RESET_AFTER)
        feed_back(s, cell->recurrent_bias, 0, s->output, padded, 0, 3);
    else
        feed_back(s, s->driven, columns, s->output, padded, 0, cell->kind == LSTM ? 4 : 1);
    for (int64_t row = 0; row < s->rows; row++) {
        float *gates = s->gates + row * columns, *output = s->output + row * padded;
        if (!counts(s, row))
            continue;
        if (cell->kind == LSTM)
            finish_lstm(cell, gates, output, s->memory + row * padded);
        else if (cell->kind == SIMPLE)
            activate(cell->activation, output, gates, padded);
        else
            finish_gru(cell, gates, s->driven + row * columns, output);
    }
}

static void take_step(const Step *s, bool *seen) {
    const Direction *cell = s->cell;
    bool any = false;
    for (int64_t row = 0; row < s->rows; row++)
        if (counts(s, row))
            any = seen[row] = true;
    if (any)
        advance(s);
    for (int64_t row = 0; row < s->rows; row++) {
        bool shows = counts(s, row) || cell->masked == MASKED_STATE ||
                     (cell->masked == MASKED_PREVIOUS && seen[row]);
        const float *output = s->output + row * cell->padded;
        float *y = cell->y + (s->first + row) * cell->y_row + s->step * cell->y_step;
        EACH_VECTOR(i, n, cell->units, store(y + i, shows ? AT(output) : all(0), n));
    }
}

// The product runs along the steps or along the sequences, whichever are more.
static void drive(const Recur *job, const Step *s, float *driven, int64_t steps) {
    const Direction *cell = s->cell;
    const float *x = cell->x + s->first * cell->x_row + s->step * cell->x_step;
    int64_t row = cell->columns, step = s->rows * row;
    bool by_steps = steps >= s->rows;
    for (int64_t i = 0; i < (by_steps ? s->rows : steps); i++)
        multiply((Product){
            .to = driven + i * (by_steps ? row : step),
            .start = cell->bias,
            .from = x + i * (by_steps ? cell->x_row : cell->x_step),
            .weights = cell->kernel,
            .to_row = by_steps ? step : row,
            .from_row = by_steps ? cell->x_step : cell->x_row,
            .rows = by_steps ? steps : s->rows,
            .inputs = job->features,
            .columns = cell->columns,
        });
}

static void recur_group(const void *argument, int64_t task, int seat) {
    const Recur *job = argument;
    int64_t groups = pieces(job->batch, job->group), first = task % groups * job->group;
    const Direction *cell = &job->directions[task / groups];
    Step s = {
        .cell = cell,
        .first = first,
        .rows = least(job->group, job->batch - first),
        .gates = own(job->gates, seat),
        .output = cell->output + first * cell->padded,
        .memory = cell->memory ? cell->memory + first * cell->padded : NULL,
    };
    bool *seen = memset(own(job->seen, seat), 0, s.rows);
    float *driven = own(job->driven, seat);
    for (; s.step < job->steps; s.step++) {
        int64_t place = s.step % job->chunk;
        if (!place)
            drive(job, &s, driven, least(job->chunk, job->steps - s.step));
        s.driven = driven + place * s.rows * cell->columns;
        take_step(&s, seen);
    }
}

void tfc_recur(const Recur *job, int threads) {
    share_out(recur_group, job, job->count * pieces(job->batch, job->group), threads);
}
