/* Shared by the CPU kernels. All tensors are float32, channels last, with at least 8 channels. */
#include <stddef.h>
#include <string.h>

typedef ptrdiff_t idx;
typedef float vec __attribute__((vector_size(32), aligned(4), may_alias));
typedef int mask __attribute__((vector_size(32)));

#define LANES 8
#define CHUNK 64 /* rows summed in float32 before joining a float64 total */
#define AT(pointer) (*(vec *)(pointer))
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

/* Visit n channels a vector at a time. The last vector overlaps its neighbour rather than run
 * past the end, so the body must give the same result when it sees a channel twice. */
#define EACH_VECTOR(c, n) \
    for (idx c##_ = 0, c = 0; c##_ < (n); c##_ += LANES, c = MIN(c##_, (n) - LANES))

/* `value` where `gate` is positive or not a number, so that divergence stays visible; else 0. */
INLINE vec gated(vec value, vec gate) { return (vec)((mask)value & ~(gate <= 0)); }

/* out[m, n] (+)= a[m, k] b[k, n]. Element (i, j) of a is a[i * a_row + j * a_col]. */
void matmul(idx m, idx n, idx k, const float *a, idx a_row, idx a_col, const float *b, float *out,
            int accumulate);

/* out[columns, rows] = in[rows, columns] */
void transpose(idx rows, idx columns, const float *in, float *out);
