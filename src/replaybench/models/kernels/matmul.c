/* Products of small matrices, which a BLAS spends too long packing. */
#include <immintrin.h>

#include "common.h"

#define PACKED_DEPTH 256
#define MOST (LANES == 8 ? 3 : 4) /* vectors across a block; AVX-512 has twice the registers */

#if LANES == 8 || defined __AVX512F__
#define IN_REGISTER(value) __asm__("" : "+v"(value))
#else /* 16 lanes on pairs of AVX2 registers, so that any processor can test them */
#define IN_REGISTER(value)
#endif

/* `rows` by `vectors` of the result, held in registers. The last vector starts at column `last`.
 * Everything is read before anything is written, so it may overlap the one before it. */
INLINE void block(const int rows, const int vectors, idx last, idx n, idx k, const float *a, idx a_row,
                  idx a_col, const float *b, idx b_row, float *out, int accumulate) {
    idx column[MOST];
    vec sum[5][MOST];
    UNROLL for (int j = 0; j < vectors; j++) column[j] = j < vectors - 1 ? j * LANES : last;
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = accumulate ? AT(out + i * n + column[j]) : (vec){0};
    const float *end = b + k * b_row;
    do {
        vec right[MOST];
        UNROLL for (int j = 0; j < vectors; j++) {
            right[j] = AT(b + column[j]);
            IN_REGISTER(right[j]); /* load it once, not once per row */
        }
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int j = 0; j < vectors; j++) sum[i][j] += a[i * a_row] * right[j];
        a += a_col, b += b_row;
    } while (b != end);
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) AT(out + i * n + column[j]) = sum[i][j];
}

/* Cover what is left of a panel of columns with blocks of this size, as far as they fit. */
#define COVER(rows, vectors) \
    for (; i + rows <= m; i += rows) \
        block(rows, vectors, last, n, depth, a + i * a_row + top * a_col, a_row, a_col, panel, b_row, \
              out + i * n + j, accumulate || top);

/* Long rows of b would compete for a few cache sets, so there each panel is first copied together. */
void matmul(idx m, idx n, idx k, const float *a, idx a_row, idx a_col, const float *b, float *out,
            int accumulate) {
    float packed[PACKED_DEPTH * MOST * LANES] __attribute__((aligned(64)));
    int packs = n % 64 == 0 && m >= 32;
    for (idx top = 0, depth; top < k; top += depth) {
        depth = packs ? MIN(PACKED_DEPTH, k - top) : k;
        for (idx j = 0; j < n;) {
            /* No vector is left alone: an overlapping one must share its neighbour's block. */
            idx left = (n - j + LANES - 1) / LANES;
            idx vectors = left < 2 ? 2 : left == MOST + 1 ? MOST - 1 : MIN(left, MOST);
            idx last = MIN(vectors * LANES, n - j) - LANES, i = 0, b_row = n;
            const float *panel = b + top * n + j;
            if (packs) {
                b_row = vectors * LANES;
                for (idx row = 0; row < depth; row++)
                    UNROLL for (int v = 0; v < MOST; v++)
                        if (v < vectors) AT(packed + row * b_row + v * LANES) = AT(panel + row * n + v * LANES);
                panel = packed;
            }
            if (MOST > 3 && vectors == 4) {
                COVER(4, MOST) COVER(1, MOST)
            } else if (vectors == 3) {
                COVER(4, 3) COVER(2, 3) COVER(1, 3)
            } else {
                COVER(5, 2) COVER(4, 2) COVER(1, 2)
            }
            j += vectors * LANES;
        }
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

void transpose(idx rows, idx columns, const float *in, float *out) {
    EACH_RUN(j, columns, 8)
        EACH_RUN(i, rows, 8) transpose_block(in + i * columns + j, columns, out + j * rows + i, rows);
}
