/* AVX-512 without VNNI: two int16 in a word. It is avx2.c on vectors twice as wide, and packs as
 * that does. */
#include "panels.h"

#ifndef AVX512 /* the tests define these two, to run this file on any processor with AVX2 */
#define AVX512 __attribute__((target("avx2,fma,f16c,avx512f,avx512bw")))
#define HAS_AVX512 __builtin_cpu_supports("avx512bw")
#endif

static bool runs_here(void) { return HAS_AVX512; }

/* Eight features on the left at a time, by two runs on the right. */
AVX512 static void multiply_runs(Totals *totals, const Run *left, const Run *const *right,
                                 int count, int lines, bool scaled) {
    for (int top = 0; top < WIDTH; top += 8) {
        __m512i sums[8][2];
        UNROLLED for (int i = 0; i < 8; i++)
            UNROLLED for (int j = 0; j < 2; j++)
                sums[i][j] = _mm512_add_epi32(_mm512_set1_epi32(left->left_start[top + i]),
                                              _mm512_load_si512(right[j]->right_start));
        const int32_t *a = (const int32_t *)left->lines + top;
        for (ptrdiff_t line = 0; line < lines; line += 2, a += 2 * WIDTH) {
            __m512i b[2][2];
            UNROLLED for (int j = 0; j < 2; j++)
                UNROLLED for (int k = 0; k < 2; k++)
                    b[j][k] = _mm512_load_si512(&right[j]->lines[line + k]);
            UNROLLED for (int i = 0; i < 8; i++) {
                __m512i a0 = _mm512_set1_epi32(a[i]), a1 = _mm512_set1_epi32(a[WIDTH + i]);
                UNROLLED for (int j = 0; j < 2; j++)
                    sums[i][j] = _mm512_add_epi32(
                        sums[i][j], _mm512_madd_epi16(_mm512_add_epi16(a0, b[j][1]),
                                                      _mm512_add_epi16(a1, b[j][0])));
            }
        }
        Line found[8][2];
        UNROLLED for (int i = 0; i < 8; i++)
            UNROLLED for (int j = 0; j < 2; j++) _mm512_store_si512(&found[i][j], sums[i][j]);
        UNROLLED for (int j = 0; j < 2; j++)
            UNROLLED for (int i = 0; i < 8; i++)
                add_sixteen(&totals[j], top + i, &found[i][j], 1, left, right[j], scaled);
    }
}

const Variant AVX512_WORDS = {"avx512", 2, 2, runs_here, pack_pairs, multiply_runs};
