/* Batch normalisation with its shortcut and ReLU, forward and backward.
 *
 * A row (see common.h) is one pixel of all images. The mean, scale and shift are repeated into rows of
 * the same shape, so that every pass is the same arithmetic all along a row. The functions on tiles
 * take `row`, the floats from one row to the next, and work on `floats` of each row, from `start`. */
#include <math.h>

#include "common.h"

#define PIECE 1024 /* floats of a row whose sums over one tile are held in float32 */
#define EACH_PIXEL(at) for (idx p = 0, count = tile->count, at; p < count && (at = tile->pixel[p] * row + start, 1); p++)

/* Add a tile to the sums of z and of its squares. Its first pixel is taken off, so that little cancels. */
static void add_moments(const Norm *n, const Tile *tile, idx row, idx start, idx floats, const float *z) {
    float sum[PIECE] __attribute__((aligned(64))), squares[PIECE] __attribute__((aligned(64)));
    const float *centre = z + tile->pixel[0] * row + start;
    ALONG(i, floats) {
        vec first = {0}, second = {0};
        EACH_PIXEL(at) {
            vec away = AT(z + at + i) - AT(centre + i);
            first += away, second += away * away;
        }
        AT(sum + i) = first, AT(squares + i) = second;
    }
    double *restrict sums = n->sums + start, *restrict sums_of_squares = sums + row, count = tile->count;
    for (idx i = 0; i < floats; i++) {
        double whole = sum[i] + count * centre[i];
        sums[i] += whole, sums_of_squares[i] += squares[i] + centre[i] * (whole + sum[i]);
    }
}

static void normalise(const Norm *n, const Tile *tile, idx row, idx start, idx floats, const float *z) {
    const float *scale = n->factors + SCALE * row + start, *shift = n->factors + SHIFT * row + start;
    const float *shortcut = n->shortcut;
    float *y = n->y;
    idx relu = n->relu;
    EACH_PIXEL(at)
        ALONG(i, floats) {
            vec value = AT(z + at + i) * AT(scale + i) + AT(shift + i);
            if (shortcut) value += AT(shortcut + at + i);
            AT(y + at + i) = relu ? gated(value, value) : value;
        }
}

static void add(const float *addend, const Tile *tile, idx row, idx start, idx floats, float *g) {
    EACH_PIXEL(at) ALONG(i, floats) AT(g + at + i) += AT(addend + at + i);
}

/* Take the gradient g at y back through the ReLU, and add up g and g (z - mean). */
static void gather(const Norm *n, const Tile *tile, idx row, idx start, idx floats, float *g) {
    float sum[PIECE] __attribute__((aligned(64))), product[PIECE] __attribute__((aligned(64)));
    const float *y = n->y, *z = n->z, *mean = n->factors + MEAN * row + start;
    idx relu = n->relu;
    ALONG(i, floats) AT(sum + i) = AT(product + i) = (vec){0};
    EACH_PIXEL(at)
        ALONG(i, floats) {
            vec value = AT(g + at + i), input = AT(z + at + i);
            if (relu) AT(g + at + i) = value = gated(value, AT(y + at + i));
            AT(sum + i) += value, AT(product + i) += value * (input - AT(mean + i));
        }
    double *restrict sums = n->sums + start, *restrict products = sums + row;
    for (idx i = 0; i < floats; i++) sums[i] += sum[i], products[i] += product[i];
}

/* Do the epilogue's job on one tile of a convolution's output. */
void finish(Epilogue e, const Tile *tile, idx row, idx start, idx floats, float *out) {
    if (e.job == NORMALISE) normalise(e.norm, tile, row, start, floats, out);
    if (e.addend) add(e.addend, tile, row, start, floats, out);
    for (idx done = 0; done < floats; done += PIECE) {
        if (e.job == MOMENTS) add_moments(e.norm, tile, row, start + done, MIN(PIECE, floats - done), out);
        if (e.job == GRADIENT) gather(e.norm, tile, row, start + done, MIN(PIECE, floats - done), out);
    }
}

/* The same as a pass of its own, over the output of `c`. */
void finish_all(Conv c, Epilogue e, float *out) {
    idx pixels = out_height(c) * out_width(c);
    EACH_PART(part) {
        Images own = share(c.images, c.out, 0, part);
        for (idx first = 0; first < pixels; first += 16) {
            Tile run = {.count = MIN(16, pixels - first)};
            for (idx p = 0; p < run.count; p++) run.pixel[p] = first + p;
            finish(e, &run, pitch(c.images * c.out), own.first * c.out, (own.end - own.first) * c.out, out);
        }
    }
}

/* Per channel, the two sums of a group of images. They are cleared for their next use. */
INLINE void collect(const Norm *n, idx row, idx channels, Images group, double totals[2][channels]) {
    memset(totals, 0, 2 * channels * sizeof(double));
    for (idx which = 0; which < 2; which++) {
        double *sums = n->sums + which * row;
        for (idx image = group.first; image < group.end; image++)
            for (idx c = 0; c < channels; c++) totals[which][c] += sums[image * channels + c];
        memset(sums + group.first * channels, 0, (group.end - group.first) * channels * sizeof(double));
    }
}

/* Copy the values of a group's first image to its other images, in each of `count` rows. */
INLINE void spread(float *rows, idx count, idx row, idx channels, Images group) {
    for (float *values = rows; values < rows + count * row; values += row)
        for (idx image = group.first + 1; image < group.end; image++)
            EACH_VECTOR(c, channels) AT(values + image * channels + c) = AT(values + group.first * channels + c);
}

#define EACH_GROUP(group) \
    for (idx number = 0, first = 0; number < n->groups; first += n->sizes[number++]) \
        for (Images group = {first, first + n->sizes[number]}; group.end > group.first; group.end = 0)

/* Fill n->factors: in eval mode from the running statistics, and in training from the sums. Training
 * also updates the running statistics, as PyTorch does. */
void set_factors(Conv shape, const Norm *n) {
    idx channels = shape.out, row = pitch(shape.images * channels);
    double totals[2][channels];
    if (n->training) *n->batches += n->groups;
    EACH_GROUP(group) {
        double count = (group.end - group.first) * out_height(shape) * out_width(shape);
        float *factors = n->factors + group.first * channels;
        if (n->training) collect(n, row, channels, group, totals);
        for (idx c = 0; c < channels; c++) {
            double mean = n->running_mean[c], variance = n->running_variance[c];
            if (n->training) {
                mean = totals[0][c] / count, variance = totals[1][c] / count - mean * mean;
                variance = variance < 0 ? 0 : variance;
                n->running_mean[c] += n->momentum * (mean - n->running_mean[c]);
                n->running_variance[c] += n->momentum * (variance * count / (count - 1) - n->running_variance[c]);
            }
            double inverse = 1 / sqrt(variance + n->eps), scale = n->gain[c] * inverse;
            factors[MEAN * row + c] = mean, factors[INVERSE * row + c] = inverse;
            factors[SCALE * row + c] = scale, factors[SHIFT * row + c] = n->bias[c] - mean * scale;
        }
        spread(n->factors, FACTORS, row, channels, group);
    }
}

/* The gradients at z, gain and bias, from the gradient g that the GRADIENT job has gathered. */
void norm_backward(Conv shape, const Norm *n, const float *g, float *dz, float *dgain, float *dbias, float *scratch) {
    idx channels = shape.out, row = pitch(shape.images * channels), pixels = out_height(shape) * out_width(shape);
    const float *z = n->z, *mean = n->factors + MEAN * row, *scale = n->factors + SCALE * row;
    float *level = scratch, *slope = scratch + row;
    double totals[2][channels];
    memset(dgain, 0, channels * sizeof(float)), memset(dbias, 0, channels * sizeof(float));
    EACH_GROUP(group) {
        idx start = group.first * channels, count = (group.end - group.first) * pixels;
        collect(n, row, channels, group, totals);
        for (idx c = 0; c < channels; c++) {
            double inverse = n->factors[INVERSE * row + start + c];
            dbias[c] += totals[0][c], dgain[c] += totals[1][c] * inverse;
            level[start + c] = n->training ? totals[0][c] / count : 0;
            slope[start + c] = n->training ? totals[1][c] * inverse * inverse / count : 0;
        }
        spread(level, 2, row, channels, group);
    }
    EACH_PART(part) {
        Images own = share(shape.images, channels, 0, part);
        for (idx at = 0; at < pixels * row; at += row)
            for (idx i = own.first * channels; i < own.end * channels; i += LANES) {
                vec centred = AT(z + at + i) - AT(mean + i);
                AT(dz + at + i) = (AT(g + at + i) - AT(level + i) - centred * AT(slope + i)) * AT(scale + i);
            }
    }
}
