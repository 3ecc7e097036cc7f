/* Any other square convolution, padded by half its size: patches are unfolded into a matrix. */
#include "common.h"

#define ROWS 80 /* output pixels unfolded at a time */

typedef struct { idx height, width, in, size, stride; } Shape;

INLINE idx reduced(idx side, idx stride) { return (side + stride - 1) / stride; }

/* Copy the patches under `rows` output pixels into a matrix; or, `back`, add them to the image. */
INLINE void unfold(Shape s, idx first, idx rows, float *restrict image, float *restrict patches,
                   const int back) {
    int across = reduced(s.width, s.stride), down = reduced(s.height, s.stride);
    for (int pixel = first; pixel < first + rows; pixel++) {
        idx left = pixel % across * s.stride - s.size / 2;
        idx top = pixel / across % down * s.stride - s.size / 2;
        idx from = left < 0 ? -left : 0, to = MIN(s.size, s.width - left);
        idx start = pixel / (across * down) * s.height;
        for (idx y = top; y < top + s.size; y++, patches += s.size * s.in) {
            int inside = y >= 0 && y < s.height;
            if (!back && (!inside || to - from < s.size)) memset(patches, 0, s.size * s.in * sizeof(float));
            if (!inside) continue;
            float *source = image + ((start + y) * s.width + left + from) * s.in;
            float *patch = patches + from * s.in;
            if (back) for (idx c = 0; c < (to - from) * s.in; c++) source[c] += patch[c];
            else memcpy(patch, source, (to - from) * s.in * sizeof(float));
        }
    }
}

/* Floats of scratch that the two functions below need. */
idx direct_scratch(idx in, idx out, idx size) { return size * size * in * (out + ROWS); }

/* w is [out, size, size, in]. */
void direct_forward(idx images, idx height, idx width, idx in, idx out, idx size, idx stride,
                    float *x, const float *w, float *y, float *scratch) {
    Shape s = {height, width, in, size, stride};
    idx depth = size * size * in, total = images * reduced(height, stride) * reduced(width, stride);
    float *patches = scratch + depth * out;
    transpose(out, depth, w, scratch);
    for (idx first = 0; first < total; first += ROWS) {
        idx rows = MIN(ROWS, total - first);
        unfold(s, first, rows, x, patches, 0);
        matmul(rows, out, depth, patches, depth, 1, scratch, y + first * out, 0);
    }
}

/* dx may be null. */
void direct_backward(idx images, idx height, idx width, idx in, idx out, idx size, idx stride,
                     float *x, const float *w, const float *dy, float *dx, float *dw, float *patches) {
    Shape s = {height, width, in, size, stride};
    idx depth = size * size * in, total = images * reduced(height, stride) * reduced(width, stride);
    if (dx) memset(dx, 0, images * height * width * in * sizeof(float));
    for (idx first = 0; first < total; first += ROWS, dy += ROWS * out) {
        idx rows = MIN(ROWS, total - first);
        unfold(s, first, rows, x, patches, 0);
        matmul(out, depth, rows, dy, 1, out, patches, dw, first > 0);
        if (!dx) continue;
        matmul(rows, depth, out, dy, out, 1, w, patches, 0);
        unfold(s, first, rows, dx, patches, 1);
    }
}
