/* The convolutions that winograd.c does not take: 1x1, strided, or with few input channels.
 *
 * In the layout of common.h a pixel is a matrix [images, channels]. Each output pixel is therefore a sum
 * of matrix products, one for each *tap* (position in the filter) that lies on the image, with no copy. */
#include "common.h"

#define IMAGES_AT_ONCE 64

INLINE idx taps(Conv c) { return c.size * c.size; }

idx direct_prepared(Conv c) { return taps(c) * c.in * c.out; }
idx direct_scratch(Conv c) { return direct_prepared(c); }

/* The input pixel under a tap of an output pixel, or -1 if it is off the image. */
INLINE idx input_under(Conv c, idx pixel, idx tap) {
    int y = (int)pixel / (int)out_width(c) * c.stride + (int)tap / (int)c.size - c.size / 2;
    int x = (int)pixel % (int)out_width(c) * c.stride + (int)tap % (int)c.size - c.size / 2;
    return y < 0 || x < 0 || y >= c.height || x >= c.width ? -1 : y * c.width + x;
}

/* The output pixel that reads an input pixel through a tap, or -1 if none does. */
INLINE idx output_over(Conv c, idx pixel, idx tap) {
    int y = (int)pixel / (int)c.width - (int)tap / (int)c.size + c.size / 2, stride = c.stride;
    int x = (int)pixel % (int)c.width - (int)tap % (int)c.size + c.size / 2;
    if (y < 0 || x < 0 || y % stride || x % stride) return -1;
    return y / stride >= out_height(c) || x / stride >= out_width(c) ? -1 : y / stride * out_width(c) + x / stride;
}

/* u is a matrix for each tap, in panels: [in, out], or [out, in] if `backward`. */
void direct_prepare(Conv c, idx backward, idx part, const float *w, float *u, float *scratch) {
    idx rows = backward ? c.out : c.in, columns = backward ? c.in : c.out, width = panel_width(columns);
    idx w_row = taps(c) * c.in;
    for (idx tap = cut(taps(c), part); tap < cut(taps(c), part + 1); tap++)
        for (idx left = 0; left < columns; left += width) {
            float *panel = u + (tap * columns + left) * rows;
            if (!backward) transpose(width, rows, w + left * w_row + tap * c.in, w_row, panel, width);
            else for (idx k = 0; k < rows; k++)
                EACH_VECTOR(j, width) AT(panel + k * width + j) = AT(w + k * w_row + tap * c.in + left + j);
        }
}

void direct_convolve(Conv c, idx backward, Images own, const float *x, const float *u, float *y, Epilogue e,
                     float *scratch) {
    idx in = backward ? c.out : c.in, out = backward ? c.in : c.out, width = panel_width(out);
    idx down = backward ? c.height : out_height(c), across = backward ? c.width : out_width(c);
    idx x_row = pitch(c.images * in), y_row = pitch(c.images * out);
    for (idx image = own.first; image < own.end; image += IMAGES_AT_ONCE) {
        idx images = MIN(IMAGES_AT_ONCE, own.end - image);
        Product product = {.m = images, .n = width, .k = in, .a_row = in, .a_col = 1, .b_row = width,
                           .out_row = out, .a_next = backward ? x_row : c.stride * x_row};
        for (idx t = 0; t < count_tiles(down, across); t++) {
            Tile tile = tile_at(down, across, t);
            for (idx left = 0; left < out; left += width)
                for (idx *pixel = tile.pixel; pixel < tile.pixel + tile.count; pixel++) {
                    Term terms[9];
                    idx count = 0;
                    for (idx tap = 0; tap < taps(c); tap++) {
                        idx source = (backward ? output_over : input_under)(c, *pixel, tap);
                        if (source >= 0)
                            terms[count++] = (Term){x + source * x_row + image * in, u + (tap * out + left) * in};
                    }
                    const float *read_next = e.job == GRADIENT ? e.norm->z : y;
                    product.ahead = (Span){read_next + *pixel * y_row + image * out, images * out};
                    multiply(product, terms, count, y + *pixel * y_row + image * out + left);
                }
            finish(e, &tile, y_row, image * out, images * out, y);
        }
    }
}

void direct_weight_gradient(Conv c, Images own, const float *x, const float *dy, float *dw, float *scratch) {
    idx x_row = pitch(c.images * c.in), y_row = pitch(c.images * c.out);
    for (idx image = own.first; image < own.end; image += IMAGES_AT_ONCE)
        for (idx t = 0; t < count_tiles(out_height(c), out_width(c)); t++) {
            Tile tile = tile_at(out_height(c), out_width(c), t);
            idx images = MIN(IMAGES_AT_ONCE, own.end - image);
            Product product = {.m = c.in, .n = c.out, .k = images, .a_row = 1, .a_col = c.in, .b_row = c.out,
                               .out_row = c.out, .a_next = x_row, .accumulate = t || image > own.first};
            for (idx tap = 0; tap < taps(c); tap++) {
                Term terms[16];
                idx count = 0;
                for (idx *pixel = tile.pixel; pixel < tile.pixel + tile.count; pixel++) {
                    idx source = input_under(c, *pixel, tap);
                    if (source >= 0)
                        terms[count++] = (Term){x + source * x_row + image * c.in, dy + *pixel * y_row + image * c.out};
                }
                product.ahead = (Span){dy + (tile.pixel[0] + 4 + tap % 4 * out_width(c)) * y_row, 4 * y_row};
                multiply(product, terms, count, scratch + tap * c.in * c.out);
            }
        }
    transpose(taps(c) * c.in, c.out, scratch, c.out, dw, taps(c) * c.in);
}
