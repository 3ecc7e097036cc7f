/* A matrix product on vectors of WIDTH floats, named PRODUCT. matmul.c includes this once for each
 * width. Every element is summed in the same order, so all widths give the same bits. */
#define NAMED(name) JOINED(PRODUCT, name)
typedef float NAMED(vec) __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));
#define WHOLE(pointer) (*(NAMED(vec) *)(pointer))

/* `rows` by `vectors` of the result, held in registers. The last vector starts at column `last`.
 * Everything is read before anything is written, so it may overlap the one before it. */
TARGET INLINE void NAMED(block)(const int rows, const int vectors, idx last, idx n, idx k, const float *a,
                                idx a_row, idx a_col, const float *b, idx b_row, float *out, int accumulate) {
    idx column[3];
    NAMED(vec) sum[5][3];
    UNROLL for (int j = 0; j < vectors; j++) column[j] = j < vectors - 1 ? j * WIDTH : last;
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            sum[i][j] = accumulate ? WHOLE(out + i * n + column[j]) : (NAMED(vec)){0};
    const float *end = b + k * b_row;
    do {
        NAMED(vec) right[3];
        UNROLL for (int j = 0; j < vectors; j++) {
            right[j] = WHOLE(b + column[j]);
            IN_REGISTER(right[j]); /* load it once, not once per row */
        }
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int j = 0; j < vectors; j++) sum[i][j] += a[i * a_row] * right[j];
        a += a_col, b += b_row;
    } while (b != end);
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) WHOLE(out + i * n + column[j]) = sum[i][j];
}

/* Cover what is left of a panel of columns with blocks of this size, as far as they fit. */
#define COVER(rows, vectors) \
    for (; i + rows <= m; i += rows) \
        NAMED(block)(rows, vectors, last, n, depth, a + i * a_row + top * a_col, a_row, a_col, panel, b_row, \
                     out + i * n + j, accumulate || top);

/* Long rows of b would compete for a few cache sets, so there each panel is first copied together. */
TARGET void PRODUCT(idx m, idx n, idx k, const float *a, idx a_row, idx a_col, const float *b, float *out,
                    idx accumulate) {
    float packed[PACKED_DEPTH * 3 * WIDTH] __attribute__((aligned(64)));
    int packs = n % 64 == 0 && m >= 32;
    for (idx top = 0, depth; top < k; top += depth) {
        depth = packs ? MIN(PACKED_DEPTH, k - top) : k;
        for (idx j = 0; j < n;) {
            /* Four vectors go as two and two: an overlapping one must share its neighbour's block. */
            idx left = (n - j + WIDTH - 1) / WIDTH;
            idx vectors = left < 3 || left == 4 ? 2 : 3;
            idx last = MIN(vectors * WIDTH, n - j) - WIDTH, i = 0, b_row = n;
            const float *panel = b + top * n + j;
            if (packs) {
                b_row = vectors * WIDTH;
                for (idx row = 0; row < depth; row++)
                    UNROLL for (int v = 0; v < 3; v++)
                        if (v < vectors) WHOLE(packed + row * b_row + v * WIDTH) = WHOLE(panel + row * n + v * WIDTH);
                panel = packed;
            }
            if (vectors == 3) {
                COVER(4, 3) COVER(2, 3) COVER(1, 3)
            } else {
                COVER(5, 2) COVER(4, 2) COVER(1, 2)
            }
            j += vectors * WIDTH;
        }
    }
}

#undef NAMED
#undef WHOLE
#undef COVER
#undef PRODUCT
#undef WIDTH
#undef TARGET
#undef IN_REGISTER
