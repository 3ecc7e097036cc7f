/* Products and transposes of small matrices, which a BLAS library would spend too long packing.
 * `Product` in common.h describes the operands. */
#include <immintrin.h>

#include "common.h"

/* The largest blocks that fit the registers, of which AVX-512 has twice as many. */
#define WIDEST (LANES == 8 ? 3 : 5)  /* vectors */
#define TALLEST (LANES == 8 ? 6 : 10) /* rows, of two vectors */
#define PACKED_DEPTH 128

#if LANES == 8 || defined __AVX512F__
#define IN_REGISTER(value) __asm__("" : "+v"(value))
#else /* 16 lanes on pairs of AVX2 registers, so that any processor can test them */
#define IN_REGISTER(value)
#endif

/* `rows` by `vectors` of the result, from (top, left), held in registers. The last vector starts at
 * column `last`. Everything is read before anything is written, so it may overlap the one before it. */
INLINE void block(const int rows, const int vectors, const Product *p, const Term *terms, idx count, idx top,
                  idx left, idx last, float pace, float *out) {
    idx column[WIDEST], a_row = p->a_row, a_col = p->a_col, b_row = p->b_row, out_row = p->out_row;
    vec sum[TALLEST][WIDEST];
    out += top * out_row + left;
    UNROLL for (int j = 0; j < vectors; j++) column[j] = j < vectors - 1 ? j * LANES : last;
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            sum[i][j] = p->accumulate ? AT(out + i * out_row + column[j]) : (vec){0};
    /* Each block prefetches its own share. `pace` is the floats of `ahead` for each multiply-add. */
    idx ahead_step = sizeof(float) * rows * vectors * LANES * pace;
    idx done = (left * p->m + top * vectors * LANES) * p->k * count;
    const char *ahead = (const char *)(p->ahead.start + (idx)(done * pace));
    for (const Term *term = terms; term < terms + count; term++) {
        const float *a = term->a + top * a_row, *b = term->b + left, *end = b + p->k * b_row;
        const float *a_next = term->a + p->a_next + top * p->k;
        do {
            __builtin_prefetch(a_next), a_next += rows;
            __builtin_prefetch(ahead), ahead += ahead_step;
            vec right[WIDEST];
            UNROLL for (int j = 0; j < vectors; j++) {
                right[j] = AT(b + column[j]);
                IN_REGISTER(right[j]); /* load it once, not once per row */
            }
            UNROLL for (int i = 0; i < rows; i++)
                UNROLL for (int j = 0; j < vectors; j++) sum[i][j] += a[i * a_row] * right[j];
            a += a_col, b += b_row;
        } while (b != end);
    }
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) AT(out + i * out_row + column[j]) = sum[i][j];
}

/* Whether to take a block of this height. Not if blocks of four would cover the rest, and these would not. */
INLINE int suits(const int rows, idx rest) {
    return rest >= rows && (rows <= 4 || rest >= 4 * rows || rest % rows == 0 || rest % 4);
}

#define COVER(rows, vectors) \
    for (; suits(rows, p->m - top); top += rows) block(rows, vectors, p, terms, count, top, left, last, pace, out);

static void multiply_in_place(const Product *p, const Term *terms, idx count, float *out) {
    float pace = count ? (float)p->ahead.floats / (p->m * p->n * p->k * count) : 0;
    for (idx left = 0, vectors; left < p->n; left += vectors * LANES) {
        /* No vector is left alone: an overlapping one must share its neighbour's block. */
        idx wanted = (p->n - left + LANES - 1) / LANES, top = 0;
        vectors = wanted == WIDEST + 1 ? (wanted + 1) / 2 : MIN(wanted, WIDEST);
        idx last = MIN(vectors * LANES, p->n - left) - LANES;
        if (WIDEST == 5 && vectors == 5) {
            COVER(5, WIDEST) COVER(4, WIDEST) COVER(1, WIDEST)
        } else if (WIDEST == 5 && vectors == 4) {
            COVER(5, WIDEST - 1) COVER(4, WIDEST - 1) COVER(1, WIDEST - 1)
        } else if (vectors == 3) {
            if (WIDEST == 5) COVER(5, 3)
            COVER(4, 3) COVER(3, 3) COVER(1, 3)
        } else if (vectors == 2) {
            COVER(TALLEST, 2) COVER(4, 2) COVER(3, 2) COVER(1, 2)
        } else {
            COVER(TALLEST, 1) COVER(4, 1) COVER(1, 1)
        }
    }
}

/* Long rows of b would compete for a few cache sets, so there each panel is first copied together. */
void multiply(Product p, const Term *terms, idx count, float *out) {
    idx width = panel_width(p.n);
    if (width == p.n || p.m < 32 || !count) return multiply_in_place(&p, terms, count, out);
    float packed[PACKED_DEPTH * 64] __attribute__((aligned(64)));
    for (idx left = 0; left < p.n; left += width)
        for (idx t = 0; t < count; t++)
            for (idx top = 0; top < p.k; top += PACKED_DEPTH) {
                idx depth = MIN(PACKED_DEPTH, p.k - top);
                const float *b = terms[t].b + top * p.b_row + left;
                for (idx row = 0; row < depth; row++)
                    ALONG(j, panel_width(64)) AT(packed + row * width + j) = AT(b + row * p.b_row + j);
                Product panel = p;
                panel.n = panel.b_row = width, panel.k = depth, panel.ahead.floats = p.ahead.floats * width / p.n / count;
                panel.ahead.start += (left / width * count + t) * panel.ahead.floats;
                panel.accumulate = p.accumulate || t || top;
                multiply_in_place(&panel, &(Term){terms[t].a + top * p.a_col, packed}, 1, out + left);
            }
}

/* Turn an 8x8 block, by interleaving its rows three times. */
INLINE void transpose_block(const float *in, idx in_row, float *out, idx out_row) {
    __m256 row[8], pair[8];
    UNROLL for (int i = 0; i < 8; i++) row[i] = _mm256_loadu_ps(in + i * in_row);
    UNROLL for (int i = 0; i < 8; i += 2) {
        pair[i] = _mm256_unpacklo_ps(row[i], row[i + 1]);
        pair[i + 1] = _mm256_unpackhi_ps(row[i], row[i + 1]);
    }
    UNROLL for (int i = 0; i < 8; i += 2) {
        int from = i / 4 * 4 + i / 2 % 2;
        row[i] = _mm256_shuffle_ps(pair[from], pair[from + 2], 0x44);
        row[i + 1] = _mm256_shuffle_ps(pair[from], pair[from + 2], 0xee);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        _mm256_storeu_ps(out + i * out_row, _mm256_permute2f128_ps(row[i], row[i + 4], 0x20));
        _mm256_storeu_ps(out + (i + 4) * out_row, _mm256_permute2f128_ps(row[i], row[i + 4], 0x31));
    }
}

void transpose(idx rows, idx columns, const float *in, idx in_row, float *out, idx out_row) {
    if (rows < 8 || columns < 8) {
        for (idx i = 0; i < rows; i++)
            for (idx j = 0; j < columns; j++) out[j * out_row + i] = in[i * in_row + j];
        return;
    }
    EACH_RUN(j, columns, 8)
        EACH_RUN(i, rows, 8) transpose_block(in + i * in_row + j, in_row, out + j * out_row + i, out_row);
}
