/* 3x3 convolution with stride 1 and padding 1, by Winograd's F(4x4, 3x3).
 *
 * Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (arXiv 1509.09308).
 * A 4x4 tile of output is A'[(G w G') * (B' x B)]A: 36 multiplications per pair of channels where
 * the direct sum needs 144. Summed over channels, each of the 36 is a matrix product. */
#include "common.h"

/* Tiles transformed at a time. A narrow layer's scratch then stays in cache, and a wide layer's
 * weights, which do not, are read less often. */
INLINE idx at_once(idx in, idx out) { return (in | out) % 64 == 0 && in * out >= 256 * 256 ? 64 : 20; }

typedef struct { idx images, height, width; } Grid;

INLINE void times_bt(const vec *d, vec *o) { /* 6 -> 6 */
    vec p = d[4] - 4 * d[2], q = d[3] - 4 * d[1], r = d[4] - d[2], s = d[3] - d[1];
    o[0] = 4 * d[0] - 5 * d[2] + d[4], o[1] = p + q, o[2] = p - q;
    o[3] = r + 2 * s, o[4] = r - 2 * s, o[5] = 4 * d[1] - 5 * d[3] + d[5];
}

INLINE void times_at(const vec *d, vec *o) { /* 6 -> 4 */
    vec p = d[1] + d[2], q = d[1] - d[2], r = d[3] + d[4], s = d[3] - d[4];
    o[0] = d[0] + p + r, o[1] = q + 2 * s, o[2] = p + 4 * r, o[3] = q + 8 * s + d[5];
}

INLINE void times_a(const vec *d, vec *o) { /* 4 -> 6 */
    vec p = d[0] + d[2], q = d[1] + d[3], r = d[0] + 4 * d[2], s = d[1] + 4 * d[3];
    o[0] = d[0], o[1] = p + q, o[2] = p - q, o[3] = r + 2 * s, o[4] = r - 2 * s, o[5] = d[3];
}

INLINE void times_g(const vec *d, vec *o) { /* 3 -> 6 */
    vec p = (d[0] + d[2]) * (-1.f / 6), q = d[1] * (1.f / 6), r = (d[0] + 4 * d[2]) * (1.f / 24);
    o[0] = d[0] * .25f, o[1] = p - q, o[2] = p + q, o[3] = r + q * .5f, o[4] = r - q * .5f, o[5] = d[2];
}

INLINE void times_gt(const vec *d, vec *o) { /* 6 -> 3 */
    vec p = (d[1] + d[2]) * (1.f / 6), r = (d[3] + d[4]) * (1.f / 24);
    o[0] = d[0] * .25f - p + r;
    o[1] = (d[2] - d[1]) * (1.f / 6) + (d[3] - d[4]) * (1.f / 12);
    o[2] = 4 * r - p + d[5];
}

/* Apply a transform down the columns of a square and then along its rows. READ and WRITE give the
 * address of element (i, j) of the square before and after. */
#define BOTH_WAYS(transform, from, to, READ, WRITE) { \
    vec line[6], result[6], half[6][6]; \
    UNROLL for (int j = 0; j < from; j++) { \
        UNROLL for (int i = 0; i < from; i++) line[i] = AT(READ); \
        transform(line, result); \
        UNROLL for (int i = 0; i < to; i++) half[i][j] = result[i]; \
    } \
    UNROLL for (int i = 0; i < to; i++) { \
        transform(half[i], result); \
        UNROLL for (int j = 0; j < to; j++) AT(WRITE) = result[j]; \
    } \
}

INLINE idx count_tiles(Grid g) { return g.images * ((g.height + 3) / 4) * ((g.width + 3) / 4); }

/* The distance between the 36 matrices: padded, or they would all compete for one cache set. */
INLINE idx plane(idx rows, idx columns) { return (rows * columns + 15) / 16 * 16 | 16; }

/* Point at the pixels of a tile, `margin` wider on each side; those off the image get `outside`. */
INLINE void locate(Grid g, idx tile, const int margin, const float *image, idx channels,
                   const float *outside, float *pixel[6][6]) {
    int across = (g.width + 3) / 4, down = (g.height + 3) / 4, number = tile;
    idx left = number % across * 4 - margin, top = number / across % down * 4 - margin;
    image += number / (across * down) * g.height * g.width * channels;
    image += (top * g.width + left) * channels;
    if (top >= 0 && left >= 0 && top + 4 + 2 * margin <= g.height && left + 4 + 2 * margin <= g.width) {
        UNROLL for (int i = 0; i < 4 + 2 * margin; i++)
            UNROLL for (int j = 0; j < 4 + 2 * margin; j++)
                pixel[i][j] = (float *)image + (i * g.width + j) * channels;
        return;
    }
    UNROLL for (int i = 0; i < 4 + 2 * margin; i++)
        UNROLL for (int j = 0; j < 4 + 2 * margin; j++) {
            int inside = ((size_t)(top + i) < (size_t)g.height) & ((size_t)(left + j) < (size_t)g.width);
            pixel[i][j] = (float *)(inside ? image + (i * g.width + j) * channels : outside);
        }
}

static void transform_inputs(Grid g, idx first, idx tiles, const float *x, idx channels, float *v,
                             idx apart) {
    float zero[channels], *pixel[6][6];
    memset(zero, 0, sizeof zero);
    for (idx t = 0; t < tiles; t++, v += channels) {
        locate(g, first + t, 1, x, channels, zero, pixel);
        EACH_VECTOR(c, channels) BOTH_WAYS(times_bt, 6, 6, pixel[i][j] + c, v + (i * 6 + j) * apart + c)
    }
}

/* y = x * w, with the weight of input c, tap t and output k at w[c * w_in + t * w_tap + k]. */
static void convolve(Grid g, idx in, idx out, const float *x, const float *w, idx w_in, idx w_tap,
                     float *y, float *scratch) {
    idx most = at_once(in, out);
    idx u_apart = plane(in, out), v_apart = plane(most, in), m_apart = plane(most, out);
    float *u = scratch, *v = u + 36 * u_apart, *m = v + 36 * v_apart, unused[out], *pixel[6][6];
    for (idx c = 0; c < in; c++)
        EACH_VECTOR(k, out)
            BOTH_WAYS(times_g, 3, 6, w + c * w_in + (i * 3 + j) * w_tap + k,
                      u + (i * 6 + j) * u_apart + c * out + k)
    for (idx first = 0, total = count_tiles(g); first < total; first += most) {
        idx tiles = MIN(most, total - first);
        transform_inputs(g, first, tiles, x, in, v, v_apart);
        for (idx p = 0; p < 36; p++)
            matmul(tiles, out, in, v + p * v_apart, in, 1, u + p * u_apart, m + p * m_apart, 0);
        for (idx t = 0; t < tiles; t++) {
            locate(g, first + t, 0, y, out, unused, pixel);
            EACH_VECTOR(k, out)
                BOTH_WAYS(times_at, 6, 4, m + (i * 6 + j) * m_apart + t * out + k, pixel[i][j] + k)
        }
    }
}

idx winograd_scratch(Conv c) {
    idx most = at_once(c.in, c.out);
    return 9 * c.in * c.out + 36 * (plane(c.in, c.out) + plane(most, c.in) + plane(most, c.out));
}

void winograd_forward(Conv shape, const float *x, const float *w, float *y, float *scratch) {
    Grid g = {shape.images, shape.height, shape.width};
    idx in = shape.in, out = shape.out;
    transpose(out, 9 * in, w, scratch);
    convolve(g, in, out, x, scratch, out, in * out, y, scratch + 9 * in * out);
}

void winograd_backward(Conv shape, const float *x, const float *w, const float *dy, float *dx, float *dw,
                       float *scratch) {
    Grid g = {shape.images, shape.height, shape.width};
    idx in = shape.in, out = shape.out;
    if (dx) convolve(g, out, in, dy, w + 8 * in, 9 * in, -in, dx, scratch); /* taps reversed */

    idx most = at_once(in, out);
    idx u_apart = plane(out, in), v_apart = plane(most, in), m_apart = plane(most, out);
    float *du = scratch, *v = du + 36 * u_apart, *dm = v + 36 * v_apart, zero[out], *pixel[6][6];
    memset(zero, 0, sizeof zero);
    for (idx first = 0, total = count_tiles(g); first < total; first += most) {
        idx tiles = MIN(most, total - first);
        transform_inputs(g, first, tiles, x, in, v, v_apart);
        for (idx t = 0; t < tiles; t++) {
            locate(g, first + t, 0, dy, out, zero, pixel);
            EACH_VECTOR(k, out)
                BOTH_WAYS(times_a, 4, 6, pixel[i][j] + k, dm + (i * 6 + j) * m_apart + t * out + k)
        }
        for (idx p = 0; p < 36; p++)
            matmul(out, in, tiles, dm + p * m_apart, 1, out, v + p * v_apart, du + p * u_apart, first > 0);
    }
    for (idx k = 0; k < out; k++)
        EACH_VECTOR(c, in)
            BOTH_WAYS(times_gt, 6, 3, du + (i * 6 + j) * u_apart + k * in + c, dw + (k * 9 + i * 3 + j) * in + c)
}
