/* Any other square convolution, padded by half its size: patches are unfolded into a matrix. */
#include "common.h"

#define ROWS 80 /* output pixels unfolded at a time */

/* Copy the patches under `rows` output pixels into a matrix; or, `back`, add them to the image. */
INLINE void unfold(Conv s, idx first, idx rows, float *restrict image, float *restrict patches,
                   const int back) {
    idx across = reduced(s.width, s.stride), down = reduced(s.height, s.stride), line = s.size * s.in;
    idx column = first % across, row = first / across % down;
    image += first / (across * down) * s.height * s.width * s.in;
    for (idx pixel = 0; pixel < rows; pixel++) {
        idx left = column * s.stride - s.size / 2, top = row * s.stride - s.size / 2;
        idx from = left < 0 ? -left : 0, count = (MIN(s.size, s.width - left) - from) * s.in;
        for (idx y = top; y < top + s.size; y++, patches += line) {
            int inside = y >= 0 && y < s.height;
            if (!back && (!inside || count < line)) memset(patches, 0, line * sizeof(float));
            if (!inside) continue;
            float *source = image + (y * s.width + left + from) * s.in, *patch = patches + from * s.in;
            if (back) for (idx c = 0; c < count; c++) source[c] += patch[c];
            else if (count < LANES) memcpy(patch, source, count * sizeof(float));
            else EACH_VECTOR(c, count) AT(patch + c) = AT(source + c);
        }
        if (++column < across) continue;
        column = 0;
        if (++row == down) row = 0, image += s.height * s.width * s.in;
    }
}

idx direct_scratch(Conv c) { return c.size * c.size * c.in * (c.out + ROWS); }

INLINE idx pixels(Conv c) { return c.images * reduced(c.height, c.stride) * reduced(c.width, c.stride); }

void direct_forward(Conv c, const float *x, const float *w, float *y, float *scratch) {
    idx depth = c.size * c.size * c.in, total = pixels(c);
    float *patches = scratch + depth * c.out;
    transpose(c.out, depth, w, scratch);
    for (idx first = 0; first < total; first += ROWS) {
        idx rows = MIN(ROWS, total - first);
        unfold(c, first, rows, (float *)x, patches, 0);
        matmul(rows, c.out, depth, patches, depth, 1, scratch, y + first * c.out, 0);
    }
}

void direct_backward(Conv c, const float *x, const float *w, const float *dy, float *dx, float *dw,
                     float *patches) {
    idx depth = c.size * c.size * c.in, total = pixels(c);
    if (dx) memset(dx, 0, c.images * c.height * c.width * c.in * sizeof(float));
    for (idx first = 0; first < total; first += ROWS, dy += ROWS * c.out) {
        idx rows = MIN(ROWS, total - first);
        unfold(c, first, rows, (float *)x, patches, 0);
        matmul(c.out, depth, rows, dy, 1, c.out, patches, dw, first > 0);
        if (!dx) continue;
        matmul(rows, depth, c.out, dy, c.out, 1, w, patches, 0);
        unfold(c, first, rows, dx, patches, 1);
    }
}
