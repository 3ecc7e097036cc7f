/* Choose a convolution's algorithm, and share its images among the threads.
 * common.h has the memory layout and the names. */
#include "common.h"

idx team = 1;

INLINE int suits_winograd(Conv c) { return c.size == 3 && c.stride == 1 && c.in >= 8; }
#define CHOSEN(function) (suits_winograd(*c) ? winograd_##function : direct_##function)

INLINE idx weights(Conv c) { return c.out * c.size * c.size * c.in; }

/* An input of a few channels is only ever read a float at a time, so it may be cut anywhere. */
INLINE Images images_of(Conv c, idx part) { return share(c.images, c.in < 8 ? 0 : c.in, c.out, part); }

/* A thread's floats: room for its share of the weights' gradient, and then its algorithm's. */
INLINE idx per_part(const Conv *c) { return pitch(weights(*c)) + pitch(CHOSEN(scratch)(*c)); }

/* The floats of scratch that each thread needs here and in norm.c, and those of prepared weights. */
idx scratch_floats(const Conv *c) { return per_part(c) + 2 * pitch(c->images * c->out); }
idx prepared_floats(const Conv *c) { return pitch(CHOSEN(prepared)(*c)); }

/* Transform the weights w into u, for the forward pass or for the gradient at the input. */
void prepare(const Conv *c, idx backward, const float *w, float *u, float *scratch) {
    EACH_PART(part) CHOSEN(prepare)(*c, backward, part, w, u, scratch + part * per_part(c));
}

void convolve(const Conv *c, idx backward, const float *x, const float *u, float *y, const Epilogue *e,
              float *scratch) {
    EACH_PART(part)
        CHOSEN(convolve)(*c, backward, images_of(*c, part), x, u, y, e ? *e : (Epilogue){NOTHING},
                         scratch + part * per_part(c));
}

/* Each thread finds the gradient of its own images. These are then added up, in a fixed order. */
void weight_gradient(const Conv *c, const float *x, const float *dy, float *dw, float *scratch) {
    EACH_PART(part) {
        Images own = images_of(*c, part);
        float *room = scratch + part * per_part(c), *own_dw = part ? room : dw;
        if (own.first == own.end) memset(own_dw, 0, weights(*c) * sizeof(float));
        else CHOSEN(weight_gradient)(*c, own, x, dy, own_dw, room + pitch(weights(*c)));
    }
    EACH_PART(part)
        for (idx other = 1; other < team; other++) {
            const float *restrict partial = scratch + other * per_part(c);
            idx end = cut(weights(*c), part + 1);
            for (idx i = cut(weights(*c), part); i < end; i++) dw[i] += partial[i];
        }
}

idx row_floats(idx images, idx channels) { return pitch(images * channels); }

/* Copy PyTorch's [images, pixels, channels] to our layout; or, `back`, from it. */
void rearrange(idx images, idx pixels, idx channels, float *theirs, float *ours, idx back) {
    idx row = pitch(images * channels);
    EACH_PART(part)
        for (idx pixel = cut(pixels, part); pixel < cut(pixels, part + 1); pixel++)
            for (idx image = 0; image < images; image++) {
                float *there = theirs + (image * pixels + pixel) * channels, *here = ours + pixel * row + image * channels;
                float *restrict to = back ? there : here, *restrict from = back ? here : there;
                if (channels >= LANES) EACH_VECTOR(c, channels) AT(to + c) = AT(from + c);
                else UNROLL for (idx c = 0; c < LANES - 1; c++) if (c < channels) to[c] = from[c];
            }
}
