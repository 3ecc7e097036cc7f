/* y = dropout(normalised relu(x)) for a [rows, channels] matrix, by the batch's own statistics, with
 * its first and second derivatives. Each reads its tensors twice: for sums, then for results.
 *
 * Unlike the other kernels, these work on PyTorch's channels-last memory as it is: a row is one pixel
 * of one image. dropout.py calls them once for each group of images. */
#include <math.h>

#include "common.h"

#define CHUNK 64 /* rows summed in float32 before joining a float64 total */

/* Visit the offset of each row of the matrix. */
#define EACH_ROW(at) \
    EACH_PART(part) \
        for (idx at = cut(rows, part) * channels, end = cut(rows, part + 1) * channels; at < end; at += channels)

/* Add each part's `count` sums to the first part's. */
INLINE void join_sums(idx count, double *sums) {
    for (idx part = 1; part < team; part++)
        for (idx i = 0; i < count; i++) sums[i] += sums[part * count + i];
}

/* An element is kept, times `factor`, if its draw reaches `least`. Null draws keep all as they are. */
#define LAYER idx rows, idx channels, const float *x, idx relu, const short *draws, idx least, double factor

#define EACH_ELEMENT(at, c) \
    EACH_ROW(row) EACH_VECTOR(c, channels) for (idx at = row + c, once = 1; once; once = 0)

#define PASSED(value, at) (relu ? gated(value, AT(x + at)) : value)
#define KEPT(value, at) (draws ? kept(value, draws + at, least, factor) : value)

INLINE vec kept(vec value, const short *draws, int least, float factor) {
    typedef short shorts __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
    mask drawn = __builtin_convertvector(*(const shorts *)draws, mask);
    return (vec)((mask)(value * factor) & (drawn >= least)); /* a branch would be mispredicted */
}

enum { G, GD, A, AD, GA, SUMS };

/* Per channel, the first `count` of the sums of g, g d, a, a d and g a. d is the input less `centre`;
 * g is dy after dropout, or d without dy; a is ddx after the ReLU. The rows start at `from`. */
INLINE void add_up(idx from, LAYER, const float *centre, const float *dy, const float *ddx, const int count,
                   double sums[SUMS][channels]) {
    float part[SUMS][channels];
    memset(sums, 0, sizeof(double) * SUMS * channels);
    for (idx top = from; top < rows; top += CHUNK) {
        EACH_VECTOR(c, channels) {
            vec sum[SUMS] = {0}, middle = AT(centre + c);
            for (idx at = top * channels + c; at < MIN(top + CHUNK, rows) * channels; at += channels) {
                vec d = PASSED(AT(x + at), at) - middle, g = dy ? KEPT(AT(dy + at), at) : d;
                sum[G] += g, sum[GD] += g * d;
                if (count < SUMS) continue;
                vec a = PASSED(AT(ddx + at), at);
                sum[A] += a, sum[AD] += a * d, sum[GA] += g * a;
            }
            UNROLL for (int k = 0; k < count; k++) AT(part[k] + c) = sum[k];
        }
        for (int k = 0; k < count; k++)
            for (idx c = 0; c < channels; c++) sums[k][c] += part[k][c];
    }
}

/* Declare `sums`, and fill it from all rows. */
#define ADD_UP(centre, dy, ddx, count) \
    double parts[team][SUMS][channels], (*sums)[channels] = parts[0]; \
    EACH_PART(part) \
        add_up(cut(rows, part), cut(rows, part + 1), channels, x, relu, draws, least, factor, centre, dy, ddx, \
               count, parts[part]); \
    join_sums(SUMS * channels, sums[0])

/* Writes the batch's mean and biased variance, and y. */
void drop_forward(LAYER, float *mean, float *variance, const float *gain, double eps, const float *bias,
                  float *y) {
    float scale[channels], shift[channels];
    idx middle = rows / 2 * channels; /* a row near the mean, so little cancels */
    EACH_VECTOR(c, channels) AT(mean + c) = PASSED(AT(x + middle + c), middle + c);
    ADD_UP(mean, NULL, NULL, 2);
    for (idx c = 0; c < channels; c++) {
        double offset = sums[G][c] / rows, spread = sums[GD][c] / rows - offset * offset;
        mean[c] += offset;
        variance[c] = spread < 0 ? 0 : spread;
        scale[c] = gain[c] / sqrt(variance[c] + eps);
        shift[c] = bias[c] - mean[c] * scale[c];
    }
    EACH_ELEMENT(at, c) {
        vec value = PASSED(AT(x + at), at) * AT(scale + c) + AT(shift + c);
        AT(y + at) = KEPT(value, at);
    }
}

/* dgain and dbias accumulate. */
void drop_backward(LAYER, const float *mean, const float *variance, const float *gain, double eps,
                   const float *dy, float *dx, float *dgain, float *dbias) {
    float scale[channels], slope[channels], level[channels];
    ADD_UP(mean, dy, NULL, 2);
    for (idx c = 0; c < channels; c++) {
        double inverse = 1 / sqrt(variance[c] + eps);
        dbias[c] += sums[G][c];
        dgain[c] += sums[GD][c] * inverse;
        scale[c] = gain[c] * inverse;
        slope[c] = sums[GD][c] * inverse * inverse / rows;
        level[c] = sums[G][c] / rows;
    }
    EACH_ELEMENT(at, c) {
        vec d = PASSED(AT(x + at), at) - AT(mean + c), g = KEPT(AT(dy + at), at);
        vec value = (g - AT(level + c) - d * AT(slope + c)) * AT(scale + c);
        AT(dx + at) = PASSED(value, at);
    }
}

/* The gradients at x, dy and gain of <ddx, dx> + <ddgain, dgain> + <ddbias, dbias>; the last accumulates.
 *
 * Let z be the normalised input, s its scale 1 / sqrt(variance + eps), [u] a mean over rows, and
 * P(u) = u - [u] - z [u z]. That sum is then the sum of g (gain s P(a) + ddgain z + ddbias), and its
 * gradient at the input is ddgain s P(g) - gain s^2 (z [g P(a)] + [a z] P(g) + [g z] P(a)). */
void drop_second(LAYER, const float *mean, const float *variance, const float *gain, double eps,
                 const float *dy, const float *ddx, const float *ddgain, const float *ddbias,
                 float *at_x, float *at_dy, float *at_gain) {
    float x_g[channels], x_a[channels], x_d[channels], x_1[channels]; /* multiples of g, a, d and 1 */
    float dy_a[channels], dy_d[channels], dy_1[channels];
    ADD_UP(mean, dy, ddx, SUMS);
    for (idx c = 0; c < channels; c++) {
        double s = 1 / sqrt(variance[c] + eps), scale = gain[c] * s;
        double g = sums[G][c] / rows, gz = sums[GD][c] * s / rows;
        double a = sums[A][c] / rows, az = sums[AD][c] * s / rows;
        double shared = sums[GA][c] / rows - g * a - gz * az;
        double of_g = s * (ddgain[c] - scale * az), of_a = -s * scale * gz;
        at_gain[c] += rows * s * shared;
        x_g[c] = of_g, x_a[c] = of_a, x_1[c] = -of_g * g - of_a * a;
        x_d[c] = -s * (s * scale * shared + of_g * gz + of_a * az);
        dy_a[c] = scale, dy_d[c] = s * (ddgain[c] - scale * az), dy_1[c] = ddbias[c] - scale * a;
    }
    EACH_ELEMENT(at, c) {
        vec d = PASSED(AT(x + at), at) - AT(mean + c);
        vec g = KEPT(AT(dy + at), at), a = PASSED(AT(ddx + at), at);
        vec for_x = g * AT(x_g + c) + a * AT(x_a + c) + d * AT(x_d + c) + AT(x_1 + c);
        vec for_dy = a * AT(dy_a + c) + d * AT(dy_d + c) + AT(dy_1 + c);
        AT(at_x + at) = PASSED(for_x, at), AT(at_dy + at) = KEPT(for_dy, at);
    }
}
