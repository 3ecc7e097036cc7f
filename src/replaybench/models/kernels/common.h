/* Shared by the CPU kernels, which are compiled once for each width of vector, LANES. Each sum is
 * taken in the same order at every width, so all give the same bits.
 * All tensors are float32, channels last, with at least LANES channels. */
#include <stddef.h>
#include <string.h>

typedef ptrdiff_t idx;
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int mask __attribute__((vector_size(4 * LANES)));

#define CHUNK 64 /* rows summed in float32 before joining a float64 total */
#define AT(pointer) (*(vec *)(pointer))
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

/* Visit n channels a vector at a time. The last vector overlaps its neighbour rather than run
 * past the end, so the body must give the same result when it sees a channel twice. */
#define EACH_VECTOR(c, n) EACH_RUN(c, n, LANES)
#define EACH_RUN(c, n, length) \
    for (idx c##_ = 0, c = 0; c##_ < (n); c##_ += length, c = MIN(c##_, (n) - length))

/* `value` where `gate` is positive or not a number, so that divergence stays visible; else 0. */
INLINE vec gated(vec value, vec gate) { return (vec)((mask)value & ~(gate <= 0)); }

/* Work is cut into `team` parts, one for each thread. The cuts depend on nothing else, and partial
 * sums are added in order, so one number of threads always gives one result. */
extern idx team;
#define EACH_PART(part) \
    _Pragma("omp parallel for num_threads(team) schedule(static, 1) if(team > 1)") \
    for (idx part = 0; part < team; part++)
INLINE idx cut(idx count, idx part) { return count * part / team; }

/* Visit the offset of each row of a [rows, channels] matrix. */
#define EACH_ROW(at) \
    EACH_PART(part) \
        for (idx at = cut(rows, part) * channels, end = cut(rows, part + 1) * channels; at < end; at += channels)

/* Add each part's `count` sums to the first part's. */
INLINE void join_sums(idx count, double *sums) {
    for (idx part = 1; part < team; part++)
        for (idx i = 0; i < count; i++) sums[i] += sums[part * count + i];
}

/* out[m, n] (+)= a[m, k] b[k, n]. Element (i, j) of a is a[i * a_row + j * a_col]. */
void matmul(idx m, idx n, idx k, const float *a, idx a_row, idx a_col, const float *b, float *out,
            int accumulate);

/* out[columns, rows] = in[rows, columns] */
void transpose(idx rows, idx columns, const float *in, float *out);

/* One thread's convolutions. w is [out, size, size, in]; dx may be null. */
typedef struct { idx images, height, width, in, out, size, stride; } Conv;
idx winograd_scratch(Conv c), direct_scratch(Conv c);
void winograd_forward(Conv c, const float *x, const float *w, float *y, float *scratch);
void direct_forward(Conv c, const float *x, const float *w, float *y, float *scratch);
void winograd_backward(Conv c, const float *x, const float *w, const float *dy, float *dx, float *dw,
                       float *scratch);
void direct_backward(Conv c, const float *x, const float *w, const float *dy, float *dx, float *dw,
                     float *scratch);

INLINE idx reduced(idx side, idx stride) { return (side + stride - 1) / stride; }
