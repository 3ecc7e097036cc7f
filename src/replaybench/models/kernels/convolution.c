/* Choose a convolution's algorithm, and share its images among the threads. */
#include "common.h"

idx team = 1;

#define SHAPE idx images, idx height, idx width, idx in, idx out, idx size, idx stride
#define CONV(images) (Conv){images, height, width, in, out, size, stride}

INLINE int suits_winograd(Conv c) { return c.size == 3 && c.stride == 1 && c.in >= 8; }
INLINE idx weights(Conv c) { return c.out * c.size * c.size * c.in; }
INLINE idx inputs(Conv c) { return c.height * c.width * c.in; }
INLINE idx outputs(Conv c) { return reduced(c.height, c.stride) * reduced(c.width, c.stride) * c.out; }

/* A part's floats: its algorithm's, and then room for its share of the weights' gradient. */
INLINE idx working(Conv c) { return suits_winograd(c) ? winograd_scratch(c) : direct_scratch(c); }
INLINE idx per_part(Conv c) { return (working(c) + weights(c) + 15) / 16 * 16; }

/* Floats of scratch that the two functions below need. */
idx conv_scratch(SHAPE) { return team * per_part(CONV(images)); }

void conv_forward(SHAPE, const float *x, const float *w, float *y, float *scratch) {
    EACH_PART(part) {
        idx first = cut(images, part);
        Conv c = CONV(cut(images, part + 1) - first);
        (suits_winograd(c) ? winograd_forward : direct_forward)(
            c, x + first * inputs(c), w, y + first * outputs(c), scratch + part * per_part(c));
    }
}

void conv_backward(SHAPE, const float *x, const float *w, const float *dy, float *dx, float *dw,
                   float *scratch) {
    Conv whole = CONV(images);
    EACH_PART(part) {
        idx first = cut(images, part);
        Conv c = CONV(cut(images, part + 1) - first);
        float *own = scratch + part * per_part(c), *own_dw = part ? own + working(c) : dw;
        if (c.images)
            (suits_winograd(c) ? winograd_backward : direct_backward)(
                c, x + first * inputs(c), w, dy + first * outputs(c), dx ? dx + first * inputs(c) : dx,
                own_dw, own);
        else
            memset(own_dw, 0, weights(c) * sizeof(float));
    }
    EACH_PART(part)
        for (idx other = 1; other < team; other++) {
            const float *restrict partial = scratch + other * per_part(whole) + working(whole);
            idx end = cut(weights(whole), part + 1);
            for (idx i = cut(weights(whole), part); i < end; i++) dw[i] += partial[i];
        }
}
