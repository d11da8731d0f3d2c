/* AVX2: two int16 in a word. The multiplier is the bottleneck, so Winograd's inner product (1968)
 * halves its work: (a₀ + b₁)(a₁ + b₀) = a₀b₀ + a₁b₁ + a₀a₁ + b₀b₁. Any a + b must fit an int16. */
#include "panels.h"

static bool runs_here(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

AVX2 void pack_pairs(Run *run, int lines, const __m256i *samples) {
    for (int line = 0; line < lines; line++)
        interleave(&run->lines[line], samples[2 * line], samples[2 * line + 1]);
    const __m256i *a = (const __m256i *)run->lines;
    Words start[2] = {0};
    for (int pairs = lines / 2; pairs; pairs--, a += 4)
        UNROLLED for (int j = 0; j < 2; j++) start[j] -= (Words)_mm256_madd_epi16(a[j], a[2 + j]);
    UNROLLED for (int j = 0; j < 2; j++)
        ((Words *)run->left_start)[j] = ((Words *)run->right_start)[j] = start[j];
}

/* Four features on the left at a time. */
AVX2 static void multiply_runs(Tile *tile, const Run *left, const Run *const *right, int count,
                               int lines) {
    for (int top = 0; top < WIDTH; top += 4) {
        Words sums[4][2];
        UNROLLED for (int i = 0; i < 4; i++)
            UNROLLED for (int j = 0; j < 2; j++)
                sums[i][j] = left->left_start[top + i] + ((Words *)(*right)->right_start)[j];
        const int32_t *a = &left->lines->words[top];
        const __m256i *b = (const __m256i *)(*right)->lines;
        _Pragma("GCC unroll 8") for (int pairs = lines / 2; pairs; pairs--, a += 2 * WIDTH, b += 4)
            UNROLLED for (int i = 0; i < 4; i++) {
                __m256i a0 = _mm256_set1_epi32(a[i]), a1 = _mm256_set1_epi32(a[WIDTH + i]);
                UNROLLED for (int j = 0; j < 2; j++)
                    sums[i][j] += (Words)_mm256_madd_epi16(_mm256_add_epi16(a0, b[2 + j]),
                                                           _mm256_add_epi16(a1, b[j]));
            }
        UNROLLED for (int i = 0; i < 4; i++)
            UNROLLED for (int j = 0; j < 2; j++) ((Words *)tile->sums[top + i])[j] = sums[i][j];
    }
}

const Variant AVX2_WORDS = {"avx2", 2, 1, runs_here, pack_pairs, multiply_runs};
