/* Run a chain of layers (convolution, BatchNorm, shortcut, ReLU) in one call for each direction.
 * chain.py allocates every tensor and fills in the steps. common.h has the memory layout. */
#include "common.h"

/* One layer. `Step` in native.py must list the same fields, in the same order. */
typedef struct {
    const Conv *conv;
    Norm norm;
    const float *x, *weight;
    float *prepared; /* memory for the prepared weights; `is_prepared` if it holds them already */
    idx is_prepared;
    /* Only the backward pass reads the rest. It skips a layer without g, and a gradient without room. */
    float *g, *dz, *dgain, *dbias, *dweight, *dx; /* g is the gradient at y */
    const float *addend;                          /* what other layers contribute to dx */
    idx completes_below;                          /* dx is the whole gradient of the layer before */
} Step;

/* Compute each layer's y. If no backward pass follows, y may share z's memory, and in eval mode each
 * tile is then normalised as soon as it is convolved. */
void chain_forward(const Step *steps, idx count, float *scratch) {
    for (const Step *s = steps; s < steps + count; s++) {
        const Norm *n = &s->norm;
        int in_one_pass = !n->training && n->y == n->z;
        if (!s->is_prepared) prepare(s->conv, 0, s->weight, s->prepared, scratch);
        if (in_one_pass) set_factors(*s->conv, n);
        Epilogue then = {in_one_pass ? NORMALISE : n->training ? MOMENTS : NOTHING, n};
        convolve(s->conv, 0, s->x, s->prepared, n->z, &then, scratch);
        if (in_one_pass) continue;
        set_factors(*s->conv, n);
        finish_all(*s->conv, (Epilogue){NORMALISE, n}, n->z);
    }
}

/* Compute the gradients, from the last layer to the first. */
void chain_backward(const Step *steps, idx count, float *scratch) {
    for (idx i = count - 1; i >= 0; i--) {
        const Step *s = steps + i;
        if (!s->g) continue;
        int gathered = i + 1 < count && s[1].completes_below;
        if (!gathered) finish_all(*s->conv, (Epilogue){GRADIENT, &s->norm}, s->g);
        norm_backward(*s->conv, &s->norm, s->g, s->dz, s->dgain, s->dbias, scratch);
        if (s->dweight) weight_gradient(s->conv, s->x, s->dz, s->dweight, scratch);
        if (!s->dx) continue;
        Epilogue then = {NOTHING, NULL, s->addend};
        if (s->completes_below) then.job = GRADIENT, then.norm = &s[-1].norm;
        prepare(s->conv, 1, s->weight, s->prepared, scratch);
        convolve(s->conv, 1, s->dz, s->prepared, s->dx, &then, scratch);
    }
}
