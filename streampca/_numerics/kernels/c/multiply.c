/* The loops round a variant's multiplication, and the way from its sums to float64. */
#include "panels.h"

enum { PAGE = 512 }; /* lines of a panel between two visits to the result */

/* The sum of a page's tiles. */
typedef union {
    __m256d exact[WIDTH][4];
    __m256 scaled[WIDTH][2];
} Totals;

static inline double *entry(const Matrix *out, ptrdiff_t row, ptrdiff_t column) {
    return (double *)(out->data + row * out->row_stride) + column;
}

AVX2 static inline void add_exact(Totals *totals, const Tile *tile, double unit) {
    for (int i = 0; i < WIDTH; i++)
        UNROLLED for (int j = 0; j < 4; j++)
            totals->exact[i][j] += unit * _mm256_cvtepi32_pd(((const __m128i *)tile->sums[i])[j]);
}

AVX2 static inline void add_scaled(Totals *totals, const Tile *tile, float unit, const Run *left,
                                   const Run *right) {
    __m256 steps[2] = {unit * _mm256_load_ps(right->steps),
                       unit * _mm256_load_ps(right->steps + 8)};
    UNROLLED for (int i = 0; i < WIDTH; i++) {
        __m256 step = _mm256_set1_ps(left->steps[i]);
        UNROLLED for (int j = 0; j < 2; j++) {
            __m256 sums = _mm256_cvtepi32_ps(((const __m256i *)tile->sums[i])[j]);
            totals->scaled[i][j] = _mm256_fmadd_ps(sums * steps[j], step, totals->scaled[i][j]);
        }
    }
}

AVX2 INLINE void add_tile(Totals *totals, const Tile *tile, float unit, const Run *left,
                          const Run *right, bool scaled) {
    if (scaled) add_scaled(totals, tile, unit, left, right);
    else add_exact(totals, tile, unit);
}

/* One page of two panels. */
typedef struct {
    const Packed *left, *right;
    ptrdiff_t first, end; /* runs */
    bool scaled;
} Page;

/* Adds the totals of panels p and q to `out`, with the products of their runs' means. */
AVX2 static void add_totals(const Matrix *out, const Page *page, ptrdiff_t p, ptrdiff_t q,
                            const Totals *totals) {
    ptrdiff_t rows = MIN(WIDTH, out->rows - p * WIDTH), columns = out->columns - q * WIDTH;
    for (int top = 0; top < rows; top += 2) {
        __m256d sums[2][4];
        UNROLLED for (int i = 0; i < 2; i++)
            UNROLLED for (int j = 0; j < 4; j++)
                sums[i][j] = page->scaled ? _mm256_cvtps_pd(((__m128 *)totals->scaled[top + i])[j])
                                          : totals->exact[top + i][j];
        for (ptrdiff_t run = page->first; page->scaled && run < page->end; run++) {
            const double *left = run_of(page->left, p, run)->means + top;
            const __m256d *right = (const __m256d *)run_of(page->right, q, run)->means;
            UNROLLED for (int i = 0; i < 2; i++)
                UNROLLED for (int j = 0; j < 4; j++)
                    sums[i][j] = _mm256_fmadd_pd(_mm256_set1_pd(left[i]), right[j], sums[i][j]);
        }
        UNROLLED for (int i = 0; i < 2; i++) {
            if (top + i == rows) break;
            double *row = entry(out, p * WIDTH + top + i, q * WIDTH);
            UNROLLED for (int j = 0; j < 4; j++) {
                if (4 * j + 4 <= columns)
                    _mm256_storeu_pd(row + 4 * j, _mm256_loadu_pd(row + 4 * j) + sums[i][j]);
                else
                    UNROLLED for (int k = 0; k < 3; k++)
                        if (4 * j + k < columns) row[4 * j + k] += sums[i][j][k];
            }
        }
    }
}

/* Panel p on the left by `count` panels from q on the right. */
AVX2 static void multiply_panels(const Matrix *out, const Page *page, ptrdiff_t p, ptrdiff_t q,
                                 int count) {
    for (ptrdiff_t i = p * WIDTH; i < MIN((p + 1) * WIDTH, out->rows); i++)
        for (ptrdiff_t j = q * WIDTH; j < MIN((q + count) * WIDTH, out->columns); j += 8)
            __builtin_prefetch(entry(out, i, j), 1, 2);
    const Variant *variant = page->left->variant;
    Tile tiles[2 * STRIP];
    Totals totals[STRIP];
    for (int k = 0; k < count; k++)
        for (int i = 0; i < (page->scaled ? WIDTH / 2 : WIDTH); i++)
            UNROLLED for (int j = 0; j < 4; j++) totals[k].exact[i][j] = _mm256_setzero_pd();
    for (ptrdiff_t run = page->first; run < page->end; run++) {
        const Run *left = run_of(page->left, p, run), *right[STRIP];
        for (int k = 0; k < variant->width; k++)
            right[k] = run_of(page->right, q + MIN(k, count - 1), run);
        variant->multiply(tiles, left, right, count, page->left->lines);
        for (int k = 0; k < count; k++) {
            add_tile(&totals[k], &tiles[k], 1, left, right[k], page->scaled);
            if (variant->wide)
                add_tile(&totals[k], &tiles[STRIP + k], 0x1p16f, left, right[k], page->scaled);
        }
    }
    for (int k = 0; k < count; k++) add_totals(out, page, p, q + k, &totals[k]);
}

void multiply(const Matrix *out, const Packed *left, const Packed *right, bool upper, bool scaled) {
    const Variant *variant = left->variant;
    int width = variant->width, runs = (PAGE + left->lines - 1) / left->lines;
    if (variant->prepare) variant->prepare(left->lines * variant->depth);
    for (ptrdiff_t first = 0; first < left->runs; first += runs) {
        Page page = {left, right, first, MIN(first + runs, left->runs), scaled};
        for (ptrdiff_t strip = 0; strip < right->panels; strip += STRIP) {
            ptrdiff_t end = MIN(strip + STRIP, right->panels);
            for (ptrdiff_t p = 0; p < left->panels; p++)
                for (ptrdiff_t q = upper && p > strip ? p : strip; q < end; q += width)
                    multiply_panels(out, &page, p, q, (int)MIN(width, end - q));
        }
    }
    if (variant->prepare) variant->prepare(0);
}
