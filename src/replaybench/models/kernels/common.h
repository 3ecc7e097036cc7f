/* The memory layout, structures and macros that all CPU kernels share.
 *
 * The kernels are compiled once for each vector width, LANES: 8 floats for AVX2, 16 for AVX-512. Each
 * sum is taken in the same order at both widths, so both give the same bits. All tensors are float32,
 * and a layer has at least LANES output channels.
 *
 * Activations are stored as [height, width, images, channels]. One pixel of a whole batch is thus one
 * long *row*, which fills every vector however few the channels are:
 *
 *     pixel 0: | image 0's channels | image 1's channels | ... | padding |
 *     pixel 1: | image 0's channels | image 1's channels | ... | padding |
 *
 * An element lies at (y * width + x) * pitch(images * channels) + image * channels + channel. The
 * padding may hold anything: it is computed on, and never reaches a real element.
 *
 * Names: x is a layer's input, z its convolution's output and y its output; dx is the gradient at x.
 * w is the weights, [out, size, size, in], and u their *prepared* form, which depends on the algorithm.
 * A *part* is one thread's share of the work, and `scratch` is temporary memory that Python provides. */
#include <stddef.h>
#include <string.h>

typedef ptrdiff_t idx;
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int mask __attribute__((vector_size(4 * LANES)));

/* The vector that starts at a float's address, to read or to write. */
#define AT(pointer) (*(vec *)(pointer))
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 10")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

/* Visit `count` floats a vector at a time. The last vector may run on into padding. */
#define ALONG(at, count) for (idx at = 0; at < (count); at += LANES)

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

/* The floats from one row to the next: an odd number of cache lines, so that rows share no cache set. */
INLINE idx pitch(idx floats) { return (floats + 15) / 16 * 16 | 16; }

/* A square convolution, padded by half its size. `height` and `width` are the input's. */
typedef struct { idx images, height, width, in, out, size, stride; } Conv;
INLINE idx out_height(Conv c) { return (c.height + c.stride - 1) / c.stride; }
INLINE idx out_width(Conv c) { return (c.width + c.stride - 1) / c.stride; }

typedef struct { idx first, end; } Images;

/* The range of images that one thread takes. It starts on a cache line in rows of either number of
 * channels, so that no two threads write to one line. */
INLINE Images share(idx images, idx channels, idx other_channels, idx part) {
    idx bits = channels | other_channels | 16, step = 16 / (bits & -bits), steps = (images + step - 1) / step;
    return (Images){MIN(images, cut(steps, part) * step), MIN(images, cut(steps, part + 1) * step)};
}

/* Convolutions make their output in tiles of 4x4 pixels, which are cut off at the image's edge. */
typedef struct { idx top, left, count, pixel[16]; } Tile;
INLINE idx count_tiles(idx height, idx width) { return (height + 3) / 4 * ((width + 3) / 4); }
INLINE Tile tile_at(idx height, idx width, idx number) {
    idx across = (width + 3) / 4;
    Tile tile = {number / across * 4, number % across * 4, 0};
    for (idx y = tile.top; y < MIN(tile.top + 4, height); y++)
        for (idx x = tile.left; x < MIN(tile.left + 4, width); x++) tile.pixel[tile.count++] = y * width + x;
    return tile;
}

/* A batch normalisation, with the shortcut and the ReLU that follow it: y = relu(norm(z) + shortcut). */
typedef struct {
    idx training, relu, groups;
    const idx *sizes; /* each group of images has its own statistics */
    float *z, *y;
    float *factors; /* the rows MEAN, INVERSE (deviation), SCALE and SHIFT, by image and channel */
    double *sums;   /* two such rows, which are zero between uses */
    /* Only the forward pass reads the rest. */
    double eps, momentum;
    const float *gain, *bias;
    float *running_mean, *running_variance;
    long long *batches;
    const float *shortcut; /* may be null */
} Norm;
enum { MEAN, INVERSE, SCALE, SHIFT, FACTORS };

/* What is done to each tile of a convolution's output while it is in cache. MOMENTS adds it to the
 * sums for the batch's statistics. NORMALISE turns z into y. GRADIENT, in the backward pass, takes a
 * gradient through the ReLU and adds it to the sums that norm_backward needs. See norm.c. */
typedef struct {
    enum { NOTHING, MOMENTS, NORMALISE, GRADIENT } job;
    const Norm *norm;
    const float *addend; /* added to it first; may be null */
} Epilogue;
void finish(Epilogue e, const Tile *tile, idx row, idx start, idx floats, float *out);
void finish_all(Conv c, Epilogue e, float *out);
void set_factors(Conv c, const Norm *n);
void norm_backward(Conv c, const Norm *n, const float *g, float *dz, float *dgain, float *dbias, float *scratch);

/* out[m, n] (+)= the sum over terms of a[m, k] b[k, n]. Element (i, j) of a is a[i * a_row + j * a_col].
 * Meanwhile a later product's a, which is `a_next` floats further on, and `ahead` are prefetched. */
typedef struct { const float *a, *b; } Term;
typedef struct { const float *start; idx floats; } Span;
typedef struct { idx m, n, k, a_row, a_col, b_row, out_row, accumulate, a_next; Span ahead; } Product;
void multiply(Product p, const Term *terms, idx count, float *out);

/* Wide matrices of weights are stored as panels of columns, each of which is read in one sweep. */
INLINE idx panel_width(idx columns) { return columns % 64 ? columns : LANES == 16 ? 64 : 16; }

/* out[columns, rows] = in[rows, columns] */
void transpose(idx rows, idx columns, const float *in, idx in_row, float *out, idx out_row);

/* One thread's work, by either algorithm. w is [out, size, size, in], and u is its prepared form.
 * With `backward`, x is the gradient at the convolution's output, and y that at its input. */
#define ALGORITHM(name) \
    idx name##_prepared(Conv c), name##_scratch(Conv c); \
    void name##_prepare(Conv c, idx backward, idx part, const float *w, float *u, float *scratch); \
    void name##_convolve(Conv c, idx backward, Images own, const float *x, const float *u, float *y, \
                         Epilogue e, float *scratch); \
    void name##_weight_gradient(Conv c, Images own, const float *x, const float *dy, float *dw, float *scratch);
ALGORITHM(winograd)
ALGORITHM(direct)

/* The same, on all threads. */
void prepare(const Conv *c, idx backward, const float *w, float *u, float *scratch);
void weight_gradient(const Conv *c, const float *x, const float *dy, float *dw, float *scratch);
void convolve(const Conv *c, idx backward, const float *x, const float *u, float *y, const Epilogue *e,
              float *scratch);
