/* A matrix product on vectors of WIDTH floats, named PRODUCT. matmul.c includes this once for each
 * width. Every element is summed in the same order, so all widths give the same bits. */
#define NAMED(name) JOINED(PRODUCT, name)
typedef float NAMED(vec) __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));
#define WHOLE(pointer) (*(NAMED(vec) *)(pointer))

/* `rows` by `vectors` of the result, held in registers. The last vector starts at column `last`.
 * Everything is read before anything is written, so it may overlap the one before it. */
TARGET INLINE void NAMED(block)(const int rows, const int vectors, idx last, idx n, idx k, const float *a,
                                idx a_row, idx a_col, const float *b, float *out, int accumulate) {
    idx column[3];
    NAMED(vec) sum[5][3];
    UNROLL for (int j = 0; j < vectors; j++) column[j] = j < vectors - 1 ? j * WIDTH : last;
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            sum[i][j] = accumulate ? WHOLE(out + i * n + column[j]) : (NAMED(vec)){0};
    const float *end = b + k * n;
    do {
        NAMED(vec) right[3];
        UNROLL for (int j = 0; j < vectors; j++) {
            right[j] = WHOLE(b + column[j]);
            IN_REGISTER(right[j]); /* load it once, not once per row */
        }
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int j = 0; j < vectors; j++) sum[i][j] += a[i * a_row] * right[j];
        a += a_col, b += n;
    } while (b != end);
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) WHOLE(out + i * n + column[j]) = sum[i][j];
}

/* Cover what is left of a panel of columns with blocks of this size, as far as they fit. */
#define COVER(rows, vectors) \
    for (; i + rows <= m; i += rows) \
        NAMED(block)(rows, vectors, last, n, k, a + i * a_row, a_row, a_col, b + j, out + i * n + j, accumulate);

TARGET void PRODUCT(idx m, idx n, idx k, const float *a, idx a_row, idx a_col, const float *b, float *out,
                    idx accumulate) {
    for (idx j = 0; j < n;) {
        /* Four vectors go as two and two: an overlapping one must share its neighbour's block. */
        idx left = (n - j + WIDTH - 1) / WIDTH;
        idx vectors = left < 3 || left == 4 ? 2 : 3;
        idx last = MIN(vectors * WIDTH, n - j) - WIDTH, i = 0;
        if (vectors == 3) {
            COVER(4, 3) COVER(2, 3) COVER(1, 3)
        } else {
            COVER(5, 2) COVER(1, 2)
        }
        j += vectors * WIDTH;
    }
}

#undef NAMED
#undef WHOLE
#undef COVER
#undef PRODUCT
#undef WIDTH
#undef TARGET
#undef IN_REGISTER
