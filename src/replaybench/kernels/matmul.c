/* Products of small matrices, which a BLAS spends too long packing. */
#include <immintrin.h>

#include "common.h"

/* `rows` by `vectors` of the result, held in registers. The last vector starts at column `last`.
 * Everything is read before anything is written, so it may overlap the one before it. */
INLINE void block(const int rows, const int vectors, idx last, idx n, idx k, const float *a,
                  idx a_row, idx a_col, const float *b, float *out, int accumulate) {
    idx column[3];
    vec sum[5][3];
    UNROLL for (int j = 0; j < vectors; j++) column[j] = j < vectors - 1 ? j * LANES : last;
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            sum[i][j] = accumulate ? AT(out + i * n + column[j]) : (vec){0};
    const float *end = b + k * n;
    do {
        vec right[3];
        UNROLL for (int j = 0; j < vectors; j++) {
            right[j] = AT(b + column[j]);
            __asm__("" : "+x"(right[j])); /* load it once, not once per row */
        }
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int j = 0; j < vectors; j++) sum[i][j] += a[i * a_row] * right[j];
        a += a_col, b += n;
    } while (b != end);
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) AT(out + i * n + column[j]) = sum[i][j];
}

/* Cover what is left of a panel of columns with blocks of this size, as far as they fit. */
#define COVER(rows, vectors) \
    for (; i + rows <= m; i += rows) \
        block(rows, vectors, last, n, k, a + i * a_row, a_row, a_col, b + j, out + i * n + j, accumulate);

void matmul(idx m, idx n, idx k, const float *a, idx a_row, idx a_col, const float *b, float *out,
            int accumulate) {
    for (idx j = 0; j < n;) {
        /* Four vectors go as two and two: an overlapping one must share its neighbour's block. */
        idx left = (n - j + LANES - 1) / LANES;
        idx vectors = left < 3 || left == 4 ? 2 : 3;
        idx last = MIN(vectors * LANES, n - j) - LANES, i = 0;
        if (vectors == 3) {
            COVER(4, 3) COVER(1, 3)
        } else {
            COVER(5, 2) COVER(1, 2)
        }
        j += vectors * LANES;
    }
}

/* Turn an 8x8 block, by interleaving its rows three times. */
INLINE void transpose_block(const float *in, idx in_row, float *out, idx out_row) {
    __m256 row[8], pair[8];
    UNROLL for (int i = 0; i < 8; i++) row[i] = AT(in + i * in_row);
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
        AT(out + i * out_row) = _mm256_permute2f128_ps(row[i], row[i + 4], 0x20);
        AT(out + (i + 4) * out_row) = _mm256_permute2f128_ps(row[i], row[i + 4], 0x31);
    }
}

void transpose(idx rows, idx columns, const float *in, float *out) {
    EACH_VECTOR(j, columns)
        EACH_VECTOR(i, rows) transpose_block(in + i * columns + j, columns, out + j * rows + i, rows);
}
