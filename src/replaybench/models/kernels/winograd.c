/* 3x3 convolution with stride 1 and padding 1, by Winograd's F(4x4, 3x3).
 *
 * Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (arXiv 1509.09308).
 * A 4x4 tile of output is A'[(G w G') * (B' x B)]A: 36 multiplications per pair of channels where
 * the direct sum needs 144. Summed over channels, each of the 36 is a matrix product.
 *
 * u holds the 36 transformed weights, v the transformed inputs, and m = v u. A prime is a transpose,
 * and times_bt multiplies by B'. common.h has the memory layout of x and y. */
#include "common.h"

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

/* The 36 matrices have a row for each tile of each image, and are made about this many rows at a time. */
#define ROWS 64
#define MOST_ROWS (ROWS * 3 / 2)

/* Such rows: `tiles` tiles from `tile`, of `images` images from `image`. It starts as {first image}. */
typedef struct { idx image, images, tile, tiles; } Chunk;

/* Move on to the next tiles, or else to the next images. Return whether any were left. */
INLINE int advance(Chunk *chunk, Conv c, Images own) {
    idx total = count_tiles(c.height, c.width);
    chunk->tile += chunk->tiles;
    if (chunk->tile == total) chunk->tile = 0, chunk->image += chunk->images;
    idx left = own.end - chunk->image;
    if (left <= 0) return 0;
    chunk->images = left <= MOST_ROWS ? left : ROWS;
    chunk->tiles = MIN(total - chunk->tile, chunk->images < ROWS ? ROWS / chunk->images : 1);
    return 1;
}

/* The distance between two of the 36 matrices, with room for a vector that runs on. */
INLINE idx plane(idx rows, idx columns) { return pitch(rows * columns + 16); }

/* Point at the pixels of a tile, `margin` wider on each side; those off the image get `outside`. */
INLINE void locate(Conv c, idx tile, const int margin, const float *image, idx channels, const float *outside,
                   float *pixel[6][6]) {
    idx across = (c.width + 3) / 4, row = pitch(c.images * channels);
    idx top = tile / across * 4 - margin, left = tile % across * 4 - margin;
    for (idx i = 0; i < 4 + 2 * margin; i++)
        for (idx j = 0; j < 4 + 2 * margin; j++) {
            int inside = (size_t)(top + i) < (size_t)c.height && (size_t)(left + j) < (size_t)c.width;
            pixel[i][j] = (float *)(inside ? image + ((top + i) * c.width + left + j) * row : outside);
        }
}

/* A thread's scratch: a row of zeros, a row for unwanted results, and two sets of 36 matrices. */
typedef struct { float *zeros, *unwanted, *v, *m, *end; idx v_plane, m_plane; } Work;

INLINE Work lay_out(Conv c, float *scratch) {
    Work w = {.zeros = scratch, .v_plane = plane(MOST_ROWS, c.in), .m_plane = plane(MOST_ROWS, c.out)};
    w.unwanted = w.zeros + w.v_plane + w.m_plane;
    w.v = w.unwanted + w.v_plane + w.m_plane;
    w.m = w.v + 36 * w.v_plane;
    w.end = w.m + 36 * w.m_plane;
    memset(w.zeros, 0, (w.v_plane + w.m_plane) * sizeof(float));
    return w;
}

idx winograd_prepared(Conv c) { return 36 * plane(c.in, c.out); }

idx winograd_scratch(Conv c) {
    return 38 * (plane(MOST_ROWS, c.in) + plane(MOST_ROWS, c.out)) + winograd_prepared(c);
}

/* The gradient at the input is a convolution too: with channels swapped, and taps reversed. */
INLINE Conv directed(Conv c, idx backward) {
    return backward ? (Conv){c.images, c.height, c.width, c.out, c.in, 3, 1} : c;
}

/* u = G w G', as 36 matrices [in, out] in panels. */
void winograd_prepare(Conv shape, idx backward, idx part, const float *w, float *u, float *scratch) {
    Conv c = directed(shape, backward);
    idx width = panel_width(c.out), apart = plane(c.in, c.out);
    for (idx left = 0; left < c.out; left += width) {
        const float *source = w + 8 * c.out + left;
        idx row = 9 * c.out, tap = -c.out;
        if (!backward) {
            transpose(width, 9 * c.in, w + left * 9 * c.in, 9 * c.in, scratch, width);
            source = scratch, row = width, tap = c.in * width;
        }
        for (idx in = cut(c.in, part); in < cut(c.in, part + 1); in++)
            EACH_VECTOR(k, width)
                BOTH_WAYS(times_g, 3, 6, source + in * row + (i * 3 + j) * tap + k,
                          u + (i * 6 + j) * apart + left * c.in + in * width + k)
    }
}

/* v = B' x B, for a chunk of rows. */
static void transform_inputs(Conv c, idx tile, idx tiles, idx images, const float *x, Work w) {
    float *pixel[6][6], *v = w.v;
    for (idx t = tile; t < tile + tiles; t++, v += images * c.in) {
        locate(c, t, 1, x, c.in, w.zeros, pixel);
        ALONG(at, images * c.in) BOTH_WAYS(times_bt, 6, 6, pixel[i][j] + at, v + (i * 6 + j) * w.v_plane + at)
    }
}

/* A narrow layer waits on its activations, and a wide one on its weights. Activations are prefetched
 * in whole rows, so only where the chunk has all the images, and no other thread is writing some. */
INLINE int fetches_rows(Conv c, Chunk chunk) { return c.in < 128 && chunk.images == c.images; }

/* One twelfth of the four lines of pixels under `tiles` tiles from `tile`, moved by `margin`. */
INLINE Span twelfth(Conv c, const float *map, idx channels, int tile, idx tiles, int margin, int number) {
    int across = (c.width + 3) / 4, top = tile / across * 4 + margin, left = tile % across * 4 + margin;
    idx row = pitch(c.images * channels), floats = MIN(4 * tiles, c.width) * row / 3;
    return (Span){map + ((top + number / 3) * c.width + left) * row + number % 3 * floats, floats};
}

void winograd_convolve(Conv shape, idx backward, Images own, const float *x, const float *u, float *y,
                       Epilogue e, float *scratch) {
    Conv c = directed(shape, backward);
    Work w = lay_out(c, scratch);
    idx width = panel_width(c.out), u_plane = plane(c.in, c.out);
    float *pixel[6][6];
    /* Twelve products prefetch the next chunk's input, and twelve each of these. */
    const float *touched[2] = {y, e.job == NORMALISE ? e.norm->shortcut : NULL};
    if (e.job == GRADIENT) touched[0] = e.norm->z, touched[1] = e.norm->y;
    for (Chunk chunk = {own.first}; advance(&chunk, c, own);) {
        idx image = chunk.image, images = chunk.images, tile = chunk.tile, tiles = chunk.tiles;
        transform_inputs(c, tile, tiles, images, x + image * c.in, w);
        Product product = {.m = tiles * images, .n = width, .k = c.in, .a_row = c.in, .a_col = 1, .b_row = width,
                           .out_row = c.out, .a_next = w.v_plane};
        for (idx p = 0; p < 36; p++)
            for (idx left = 0; left < c.out; left += width) {
                Term term = {w.v + p * w.v_plane, u + p * u_plane + left * c.in};
                product.ahead = (Span){term.b + (width == c.out ? u_plane : c.in * width), c.in * width};
                if (fetches_rows(c, chunk) && p < 12) product.ahead = twelfth(c, x, c.in, tile + tiles, tiles, 1, p);
                else if (fetches_rows(c, chunk) && touched[p / 24])
                    product.ahead = twelfth(c, touched[p / 24], c.out, tile, tiles, 0, p % 12);
                multiply(product, &term, 1, w.m + p * w.m_plane + left);
            }
        const float *m = w.m;
        for (idx t = tile; t < tile + tiles; t++, m += images * c.out) {
            locate(c, t, 0, y + image * c.out, c.out, w.unwanted, pixel);
            ALONG(at, images * c.out)
                BOTH_WAYS(times_at, 6, 4, m + (i * 6 + j) * w.m_plane + at, pixel[i][j] + at)
            Tile made = tile_at(c.height, c.width, t);
            finish(e, &made, pitch(c.images * c.out), image * c.out, images * c.out, y);
        }
    }
}

/* dw = G' [the sum over tiles of (A dy A') * (B' x B)] G */
void winograd_weight_gradient(Conv c, Images own, const float *x, const float *dy, float *dw, float *scratch) {
    Work w = lay_out(c, scratch);
    idx u_plane = plane(c.out, c.in);
    float *du = w.end, *pixel[6][6];
    for (Chunk chunk = {own.first}; advance(&chunk, c, own);) {
        idx image = chunk.image, images = chunk.images, tile = chunk.tile, tiles = chunk.tiles;
        transform_inputs(c, tile, tiles, images, x + image * c.in, w);
        float *dm = w.m;
        for (idx t = tile; t < tile + tiles; t++, dm += images * c.out) {
            locate(c, t, 0, dy + image * c.out, c.out, w.zeros, pixel);
            ALONG(at, images * c.out)
                BOTH_WAYS(times_a, 4, 6, pixel[i][j] + at, dm + (i * 6 + j) * w.m_plane + at)
        }
        Product product = {.m = c.out, .n = c.in, .k = tiles * images, .a_row = 1, .a_col = c.out, .b_row = c.in,
                           .out_row = c.in, .a_next = w.m_plane,
                           .accumulate = tile || image > own.first};
        for (idx p = 0; p < 36; p++) {
            if (!fetches_rows(c, chunk) || p < 12) product.ahead = (Span){w.v + (p + 1) * w.v_plane, product.k * c.in};
            else if (p < 24) product.ahead = twelfth(c, dy, c.out, tile + tiles, tiles, 0, p % 12);
            else product.ahead = twelfth(c, x, c.in, tile + tiles, tiles, 1, p % 12);
            multiply(product, &(Term){w.m + p * w.m_plane, w.v + p * w.v_plane}, 1, du + p * u_plane);
        }
    }
    for (idx k = 0; k < c.out; k++)
        EACH_VECTOR(in, c.in)
            BOTH_WAYS(times_gt, 6, 3, du + (i * 6 + j) * u_plane + k * c.in + in, dw + (k * 9 + i * 3 + j) * c.in + in)
}
