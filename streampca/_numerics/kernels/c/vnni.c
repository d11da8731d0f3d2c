/* AVX-512 VNNI: two int16 or four int8 in a word. Of two int8, one must be made unsigned:
 * a(b + 128) = ab + 128a. */
#include "panels.h"

#ifndef VNNI /* the tests define these three, to run this file on any processor with AVX2 */
#define VNNI __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512vnni")))
#define HAS_VNNI (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni"))
#define IS_AMD __builtin_cpu_is("amd")
#endif

static bool runs_here(void) { return HAS_VNNI; }

VNNI static void pack_words(Run *run, int lines, const __m256i *samples) {
    for (int line = 0; line < lines; line++)
        interleave(&run->lines[line], samples[2 * line], samples[2 * line + 1]);
    for (int j = 0; j < WIDTH; j++) run->left_start[j] = run->right_start[j] = 0;
}

VNNI static void pack_bytes(Run *run, int lines, const __m256i *samples) {
    __m512i excess = _mm512_set1_epi32(0), signs = _mm512_set1_epi32((int32_t)0x80808080);
    for (int line = 0; line < lines; line++, samples += 4) {
        interleave_bytes(&run->lines[line], samples, false);
        excess = _mm512_dpbusd_epi32(excess, signs, _mm512_load_si512(&run->lines[line]));
    }
    _mm512_store_si512(run->left_start, _mm512_sub_epi32(_mm512_set1_epi32(0), excess));
    _mm512_store_si512(run->right_start, _mm512_set1_epi32(0));
}

typedef __m512i Sums[8][2]; /* eight features on the left, by two runs on the right */

VNNI INLINE void add_line(Sums sums, const int32_t *left, const Run *const *right, ptrdiff_t line,
                          int depth) {
    UNROLLED for (int j = 0; j < 2; j++) {
        __m512i b = _mm512_load_si512(&right[j]->lines[line]);
        if (depth == 4) b = _mm512_xor_si512(b, _mm512_set1_epi32((int32_t)0x80808080));
        UNROLLED for (int i = 0; i < 8; i++) {
            __m512i a = _mm512_set1_epi32(left[line * WIDTH + i]);
            sums[i][j] = depth == 4 ? _mm512_dpbusd_epi32(sums[i][j], b, a)
                                    : _mm512_dpwssd_epi32(sums[i][j], b, a);
        }
    }
}

/* The third line's products go to other sums than the pair's, so that neither waits. */
VNNI INLINE void add_three_lines(Sums sums, const int32_t *left, const Run *const *right,
                                 ptrdiff_t line) {
    __m512i b[2][3];
    UNROLLED for (int j = 0; j < 2; j++)
        UNROLLED for (int k = 0; k < 3; k++)
            b[j][k] = _mm512_load_si512(&right[j]->lines[line + k]);
    UNROLLED for (int i = 0; i < 8; i++) {
        const int32_t *a = left + line * WIDTH;
        __m512i a0 = _mm512_set1_epi32(a[i]), a1 = _mm512_set1_epi32(a[WIDTH + i]);
        UNROLLED for (int j = 0; j < 2; j++)
            sums[i][j] = _mm512_dpwssd_epi32(sums[i][j], _mm512_add_epi16(a0, b[j][1]),
                                             _mm512_add_epi16(a1, b[j][0]));
        __m512i a2 = _mm512_set1_epi32(a[2 * WIDTH + (i ^ 4)]);
        UNROLLED for (int j = 0; j < 2; j++)
            sums[i ^ 4][j] = _mm512_dpwssd_epi32(sums[i ^ 4][j], b[j][2], a2);
    }
}

VNNI INLINE void multiply_runs(Totals *totals, const Run *left, const Run *const *right, int lines,
                               bool scaled, int depth, bool mixed) {
    for (int top = 0; top < WIDTH; top += 8) {
        Sums sums;
        UNROLLED for (int i = 0; i < 8; i++)
            UNROLLED for (int j = 0; j < 2; j++)
                sums[i][j] = _mm512_add_epi32(_mm512_set1_epi32(left->left_start[top + i]),
                                              _mm512_load_si512(right[j]->right_start));
        const int32_t *words = (const int32_t *)left->lines + top;
        ptrdiff_t line = 0;
        for (; mixed && line + 3 <= lines; line += 3) add_three_lines(sums, words, right, line);
        for (; line < lines; line++) add_line(sums, words, right, line, depth);
        Line found[8][2];
        UNROLLED for (int i = 0; i < 8; i++)
            UNROLLED for (int j = 0; j < 2; j++) _mm512_store_si512(&found[i][j], sums[i][j]);
        UNROLLED for (int j = 0; j < 2; j++)
            UNROLLED for (int i = 0; i < 8; i++)
                add_sixteen(&totals[j], top + i, &found[i][j], 1, left, right[j], scaled);
    }
}

VNNI static void multiply_words(Totals *totals, const Run *left, const Run *const *right,
                                int count, int lines, bool scaled) {
    multiply_runs(totals, left, right, lines, scaled, 2, false);
}

VNNI static void multiply_bytes(Totals *totals, const Run *left, const Run *const *right,
                                int count, int lines, bool scaled) {
    multiply_runs(totals, left, right, lines, scaled, 4, false);
}

/* AMD's cores add in twice as many pipes as they multiply. To keep all four busy, two lines of
 * every three are multiplied in Winograd's way, as in avx2.c. Intel's have no pipes to spare. */

static bool has_spare_adders(void) { return HAS_VNNI && IS_AMD; }

VNNI static void pack_mixed(Run *run, int lines, const __m256i *samples) {
    pack_words(run, lines, samples);
    __m512i excess = _mm512_set1_epi32(0);
    for (const Line *a = run->lines; a + 3 <= run->lines + lines; a += 3)
        excess = _mm512_dpwssd_epi32(excess, _mm512_load_si512(a), _mm512_load_si512(a + 1));
    __m512i start = _mm512_sub_epi32(_mm512_set1_epi32(0), excess);
    _mm512_store_si512(run->left_start, start), _mm512_store_si512(run->right_start, start);
}

VNNI static void multiply_mixed(Totals *totals, const Run *left, const Run *const *right,
                                int count, int lines, bool scaled) {
    multiply_runs(totals, left, right, lines, scaled, 2, true);
}

const Variant VNNI_MIXED = {"avx512-vnni-amd", 2, 2, has_spare_adders, pack_mixed, multiply_mixed};
const Variant VNNI_WORDS = {"avx512-vnni", 2, 2, runs_here, pack_words, multiply_words};
const Variant VNNI_BYTES = {"avx512-vnni", 4, 2, runs_here, pack_bytes, multiply_bytes};
