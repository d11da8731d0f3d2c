/* The loops round a variant's multiplication, and the way from its sums to float64. */
#include "panels.h"

enum { PAGE = 1024 }; /* lines of a panel between two visits to the result */

static inline double *entry(const Matrix *out, ptrdiff_t row, ptrdiff_t column) {
    return (double *)(out->data + row * out->row_stride) + column;
}

/* Adds sixteen sums to a row of the result, which has `columns` entries from here on. */
AVX2 INLINE void add_row(double *row, const __m256d sums[4], ptrdiff_t columns) {
    if (columns >= WIDTH)
        UNROLLED for (int j = 0; j < 4; j++)
            _mm256_storeu_pd(row + 4 * j, _mm256_loadu_pd(row + 4 * j) + sums[j]);
    else {
        double each[WIDTH];
        UNROLLED for (int j = 0; j < 4; j++) _mm256_storeu_pd(each + 4 * j, sums[j]);
        for (int j = 0; j < columns; j++) row[j] += each[j];
    }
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
                                          : ((__m256d *)totals->exact[top + i])[j];
        for (ptrdiff_t run = page->first; page->scaled && run < page->end; run++) {
            const double *left = run_of(page->left, p, run)->means + top;
            const __m256d *right = (const __m256d *)run_of(page->right, q, run)->means;
            UNROLLED for (int i = 0; i < 2; i++)
                UNROLLED for (int j = 0; j < 4; j++)
                    sums[i][j] = _mm256_fmadd_pd(_mm256_set1_pd(left[i]), right[j], sums[i][j]);
        }
        UNROLLED for (int i = 0; i < 2; i++)
            if (top + i < rows)
                add_row(entry(out, p * WIDTH + top + i, q * WIDTH), sums[i], columns);
    }
}

/* Panel p on the left by `count` panels from q on the right. */
AVX2 static void multiply_panels(const Matrix *out, const Page *page, ptrdiff_t p, ptrdiff_t q,
                                 int count) {
    for (ptrdiff_t i = p * WIDTH; i < MIN((p + 1) * WIDTH, out->rows); i++)
        for (ptrdiff_t j = q * WIDTH; j < MIN((q + count) * WIDTH, out->columns); j += 8)
            __builtin_prefetch(entry(out, i, j), 1, 2);
    const Variant *variant = page->left->variant;
    Totals totals[STRIP];
    /* At least two totals are cleared, since some variants add to two even if `count` is 1.
     * `volatile` stops the compiler from calling memset, which is slow for so few bytes. */
    for (int k = 0; k < MAX(count, 2); k++)
        for (int i = 0; i < (page->scaled ? WIDTH / 2 : WIDTH); i++)
            UNROLLED for (int j = 0; j < 4; j++)
                ((volatile __m256d *)totals[k].exact[i])[j] = _mm256_setzero_pd();
    for (ptrdiff_t run = page->first; run < page->end; run++) {
        const Run *left = run_of(page->left, p, run), *right[STRIP];
        for (int k = 0; k < variant->width; k++)
            right[k] = run_of(page->right, q + MIN(k, count - 1), run);
        variant->multiply(totals, left, right, count, page->left->lines, page->scaled);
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
