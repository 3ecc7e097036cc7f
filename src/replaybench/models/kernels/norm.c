/* Batch normalisation of a [rows, channels] matrix, with the shortcut and ReLU that follow it. */
#include <math.h>

#include "common.h"

/* Per channel, the sums of g and of g (x - centre), from row `from` to `rows`. g is dy gated by y,
 * or x - centre without dy. */
INLINE void moments(idx from, idx rows, idx channels, const float *x, const float *centre, const float *dy,
                    const float *y, double *first, double *second) {
    float a[channels], b[channels];
    for (idx c = 0; c < channels; c++) first[c] = second[c] = 0;
    for (idx top = from; top < rows; top += CHUNK) {
        EACH_VECTOR(c, channels) {
            vec sum = {0}, product = {0}, middle = AT(centre + c);
            for (idx at = top * channels + c; at < MIN(top + CHUNK, rows) * channels; at += channels) {
                vec d = AT(x + at) - middle;
                vec g = !dy ? d : y ? gated(AT(dy + at), AT(y + at)) : AT(dy + at);
                sum += g, product += g * d;
            }
            AT(a + c) = sum, AT(b + c) = product;
        }
        for (idx c = 0; c < channels; c++) first[c] += a[c], second[c] += b[c];
    }
}

/* The batch's mean and biased variance; the running ones move towards them as PyTorch's do. */
void norm_statistics(idx rows, idx channels, const float *x, float *mean, float *variance,
                     float *running_mean, float *running_variance, double momentum) {
    double sums[team][2][channels], *first = sums[0][0], *second = sums[0][1];
    const float *centre = x + rows / 2 * channels; /* near the mean, so little cancels */
    EACH_PART(part)
        moments(cut(rows, part), cut(rows, part + 1), channels, x, centre, NULL, NULL, sums[part][0], sums[part][1]);
    join_sums(2 * channels, first);
    for (idx c = 0; c < channels; c++) {
        double shift = first[c] / rows, spread = second[c] / rows - shift * shift;
        mean[c] = centre[c] + shift;
        variance[c] = spread < 0 ? 0 : spread;
        running_mean[c] += momentum * (mean[c] - running_mean[c]);
        running_variance[c] += momentum * ((double)variance[c] * rows / (rows - 1) - running_variance[c]);
    }
}

/* y = relu(normalised x + shortcut); shortcut may be null. */
void norm_forward(idx rows, idx channels, const float *x, const float *mean, const float *variance,
                  const float *weight, const float *bias, double eps, const float *shortcut, idx relu,
                  float *y) {
    float scale[channels], shift[channels];
    for (idx c = 0; c < channels; c++) {
        scale[c] = weight[c] / sqrt(variance[c] + eps);
        shift[c] = bias[c] - mean[c] * scale[c];
    }
    EACH_ROW(at)
        EACH_VECTOR(c, channels) {
            vec value = AT(x + at + c) * AT(scale + c) + AT(shift + c);
            if (shortcut) value += AT(shortcut + at + c);
            AT(y + at + c) = relu ? gated(value, value) : value;
        }
}

/* Gradients through the batch's statistics, unless they were `fixed`. Those of weight and bias
 * accumulate. y is null where there was no ReLU, dshortcut where there was no shortcut. */
void norm_backward(idx rows, idx channels, const float *x, const float *mean, const float *variance,
                   const float *weight, double eps, const float *y, const float *dy, float *dx,
                   float *dshortcut, float *dweight, float *dbias, idx fixed) {
    double sums[team][2][channels], *first = sums[0][0], *second = sums[0][1];
    float scale[channels], slope[channels], level[channels];
    EACH_PART(part)
        moments(cut(rows, part), cut(rows, part + 1), channels, x, mean, dy, y, sums[part][0], sums[part][1]);
    join_sums(2 * channels, first);
    for (idx c = 0; c < channels; c++) {
        double inverse = 1 / sqrt(variance[c] + eps);
        dbias[c] += first[c];
        dweight[c] += second[c] * inverse;
        scale[c] = weight[c] * inverse;
        slope[c] = fixed ? 0 : second[c] * inverse * inverse / rows;
        level[c] = fixed ? 0 : first[c] / rows;
    }
    EACH_ROW(at)
        EACH_VECTOR(c, channels) {
            vec g = y ? gated(AT(dy + at + c), AT(y + at + c)) : AT(dy + at + c);
            if (dshortcut) AT(dshortcut + at + c) = g;
            vec centred = AT(x + at + c) - AT(mean + c);
            AT(dx + at + c) = (g - AT(level + c) - centred * AT(slope + c)) * AT(scale + c);
        }
}
