/* AVX2: two int16 in a word. The multiplier is the bottleneck, so Winograd's inner product (1968)
 * halves its work: (a₀ + b₁)(a₁ + b₀) = a₀b₀ + a₁b₁ + a₀a₁ + b₀b₁. Any a + b must fit an int16. */
#include "panels.h"

static bool runs_here(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

AVX2 void pack_pairs(Run *run, int lines, const __m256i *samples) {
    for (ptrdiff_t line = 0; line < lines; line++)
        interleave(&run->lines[line], samples[2 * line], samples[2 * line + 1]);
    const __m256i *a = (const __m256i *)run->lines;
    Words start[2] = {0};
    for (int pairs = lines / 2; pairs; pairs--, a += 4)
        UNROLLED for (int j = 0; j < 2; j++) start[j] -= (Words)_mm256_madd_epi16(a[j], a[2 + j]);
    UNROLLED for (int j = 0; j < 2; j++)
        ((Words *)run->left_start)[j] = ((Words *)run->right_start)[j] = start[j];
}

/* Adds the products of a pair of lines, for four features on the left. The instructions are spelt
 * out, since compilers regroup them in ways that need more than the sixteen registers. */
AVX2 INLINE void add_pair(Words sums[4][2], const int32_t *a, const __m256i *b) {
    UNROLLED for (int i = 0; i < 4; i++) {
        __m256i a0 = _mm256_set1_epi32(a[i]), a1 = _mm256_set1_epi32(a[WIDTH + i]), x, y;
        __asm__("vpaddw %[a0], %[b1_low], %[x]\n"
                "vpaddw %[a1], %[b0_low], %[y]\n"
                "vpaddw %[a0], %[b1_high], %[a0]\n"
                "vpaddw %[a1], %[b0_high], %[a1]\n"
                "vpmaddwd %[x], %[y], %[x]\n"
                "vpmaddwd %[a0], %[a1], %[y]\n"
                "vpaddd %[x], %[low], %[low]\n"
                "vpaddd %[y], %[high], %[high]"
                : [x] "=&x"(x), [y] "=&x"(y), [a0] "+&x"(a0), [a1] "+&x"(a1),
                  [low] "+&x"(sums[i][0]), [high] "+&x"(sums[i][1])
                : [b0_low] "x"(b[0]), [b0_high] "x"(b[1]), [b1_low] "x"(b[2]), [b1_high] "x"(b[3]));
    }
}

/* Multiplies two runs, and meanwhile fetches as many lines from `next` into the cache. */
AVX2 INLINE void multiply_two(Totals *totals, const Run *left, const Run *right, const Line *next,
                              int lines, bool scaled) {
    for (int top = 0; top < WIDTH; top += 4) {
        Words sums[4][2];
        UNROLLED for (int i = 0; i < 4; i++)
            UNROLLED for (int j = 0; j < 2; j++)
                sums[i][j] = left->left_start[top + i] + ((Words *)right->right_start)[j];
        const int32_t *a = &left->lines->words[top];
        const __m256i *b = (const __m256i *)right->lines;
        for (int fours = lines / 4; fours; fours--, a += 4 * WIDTH, b += 8) {
            __builtin_prefetch(next++);
            add_pair(sums, a, b);
            add_pair(sums, a + 2 * WIDTH, b + 4);
        }
        UNROLLED for (int i = 0; i < 4; i++)
            UNROLLED for (int j = 0; j < 2; j++)
                add_eight(totals, top + i, 8 * j, (__m256i)sums[i][j], 1, left, right, scaled);
    }
}

/* The left run stays in the L1 cache while those on the right go by. In memory, the first of them
 * is followed by the run that the next call begins with. */
AVX2 static void multiply_runs(Totals *totals, const Run *left, const Run *const *right, int count,
                               int lines, bool scaled) {
    for (int k = 0; k < count; k++) {
        const Line *next = k + 1 < count ? (const Line *)right[k + 1] : right[0]->lines + lines;
        multiply_two(&totals[k], left, right[k], next, lines, scaled);
    }
}

const Variant AVX2_WORDS = {"avx2", 2, STRIP, runs_here, pack_pairs, multiply_runs};
