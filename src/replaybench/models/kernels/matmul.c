/* Products of small matrices, which a BLAS spends too long packing. */
#include <immintrin.h>

#include "common.h"

#define PACKED_DEPTH 256
#define JOINED(a, b) JOIN(a, b)
#define JOIN(a, b) a##_##b

#define PRODUCT narrow_product
#define WIDTH 8
#define TARGET
#define IN_REGISTER(value) __asm__("" : "+x"(value))
#include "products.h"

#define PRODUCT wide_product
#define WIDTH 16
#ifdef WITHOUT_AVX512 /* the same code on pairs of AVX2 registers, so that any processor can test it */
#define TARGET
#define IN_REGISTER(value)
#else
#define TARGET __attribute__((target("avx512f")))
#define IN_REGISTER(value) __asm__("" : "+v"(value))
#endif
#include "products.h"

idx wide; /* library.py sets it where there is AVX-512 */
#define WIDE_FROM 40 /* columns. On an Ice Lake, the wide product loses at 20 and wins from 40. */

void matmul(idx m, idx n, idx k, const float *a, idx a_row, idx a_col, const float *b, float *out,
            int accumulate) {
    (wide && n >= WIDE_FROM ? wide_product : narrow_product)(m, n, k, a, a_row, a_col, b, out, accumulate);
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
