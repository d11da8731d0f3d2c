/* Sums of products in integer arithmetic, on x86-64. ../panels.py is the only caller.
 *
 * A block is cut into panels of 16 features, and each panel into runs of samples. pack.c turns each
 * run into integers, and multiply.c sums the products of two panels' runs as integers and adds them
 * to a float64 matrix. What depends on the instruction set is a Variant, in avx2.c, avx512.c,
 * vnni.c and amx.c. */
#pragma once
#include <immintrin.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AVX2 __attribute__((target("avx2,fma,f16c")))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

enum {
    WIDTH = 16,     /* features in a panel */
    GROUP = 8,      /* a run has room for a multiple of this many samples; the spare ones are 0 */
    LONGEST = 2048, /* samples in a run */
    STRIP = 8,      /* panels on the right at a time: a page of each stays in the L2 cache */
    BAND = 256,     /* bytes of each sample that are copied at a time */
    /* The bytes that packing takes for each sample of a run: as copied, as floats and as int16. */
    SCRATCH = BAND + WIDTH * (4 + 2),
};

/* Sums may wrap around on the way to a total that fits. Kept as __m256i, GCC would move them out
 * of the registers. */
typedef uint32_t Words __attribute__((vector_size(32), may_alias));

/* One cache line: for each feature, a 32-bit word of consecutive samples. */
typedef struct {
    _Alignas(64) int32_t words[WIDTH];
} Line;

typedef struct {
    float steps[WIDTH];  /* what 1 stands for */
    double means[WIDTH]; /* one more sample, which is multiplied in float64 */
    /* A sum of products starts from one term for the left feature and one for the right. They make
     * up for a variant's short cut, and for the dither. */
    uint32_t left_start[WIDTH], right_start[WIDTH];
    Line lines[];
} Run;

/* The sums of products of each feature on the left with each on the right, over several runs. */
typedef union {
    _Alignas(64) double exact[WIDTH][WIDTH];
    float scaled[WIDTH][WIDTH]; /* if the runs' steps count */
} Totals;

/* The next two add sums of products of two runs to row i of the totals. With `scaled`, the sums
 * are multiplied by the runs' steps. */

/* Adds the sums for eight features on the right, from feature j. Each counts `unit` times. */
AVX2 INLINE void add_eight(Totals *totals, int i, int j, __m256i sums, float unit, const Run *left,
                           const Run *right, bool scaled) {
    if (scaled) {
        __m256 steps = unit * _mm256_load_ps(right->steps + j);
        *(__m256 *)&totals->scaled[i][j] += _mm256_cvtepi32_ps(sums) * steps * left->steps[i];
    } else {
        __m256d *row = (__m256d *)&totals->exact[i][j];
        row[0] += _mm256_cvtepi32_pd(_mm256_castsi256_si128(sums)) * (double)unit;
        row[1] += _mm256_cvtepi32_pd(_mm256_extracti128_si256(sums, 1)) * (double)unit;
    }
}

/* Adds the sums for all sixteen features on the right, in the variants with vectors so wide. The
 * sums pass through memory, or GCC would copy them between registers all through their loop. */
AVX2 INLINE void add_sixteen(Totals *totals, int i, Line *sums, float unit, const Run *left,
                             const Run *right, bool scaled) {
    typedef int32_t Sums __attribute__((vector_size(64), may_alias));
    typedef float Floats __attribute__((vector_size(64), may_alias));
    __asm__("" : "+m"(*sums));
    if (scaled) {
        Floats steps = unit * *(const Floats *)right->steps;
        *(Floats *)totals->scaled[i] +=
            __builtin_convertvector(*(const Sums *)sums, Floats) * steps * left->steps[i];
    } else
        UNROLLED for (int half = 0; half < 2; half++)
            add_eight(totals, i, 8 * half, ((const __m256i *)sums)[half], unit, left, right, false);
}

typedef struct {
    const char *name;
    int depth; /* samples in a word: two int16 or four int8 */
    int width; /* runs on the right of one `multiply`, up to STRIP */
    bool (*runs_here)(void);
    /* Fills the lines and the starts, from samples of 16 int16. */
    void (*pack)(Run *run, int lines, const __m256i *samples);
    /* Adds to the totals of each run on the right. Only `count` of those are wanted, and the last
     * of them is repeated to fill the width. */
    void (*multiply)(Totals *totals, const Run *left, const Run *const *right, int count, int lines,
                     bool scaled);
    /* If there is one, it readies the thread for runs of so many samples, and 0 undoes that. */
    void (*prepare)(int samples);
    /* If there is one, it asks the system for the registers that `multiply` needs. */
    bool (*request)(void);
    bool wide; /* whether its sums may exceed 32 bits, so that no int16 are too large for it */
} Variant;

extern const Variant AVX2_WORDS, AVX512_WORDS, VNNI_WORDS, VNNI_MIXED, VNNI_BYTES, AMX_WORDS,
    AMX_BYTES;
AVX2 void pack_pairs(Run *run, int lines, const __m256i *samples); /* for Winograd's product */

typedef struct {
    const Variant *variant;
    char *memory;
    ptrdiff_t panels, runs, panel_stride;
    int lines; /* in each run */
} Packed;

typedef struct {
    char *data;
    ptrdiff_t rows, columns, row_stride, column_stride;
    int itemsize;
    char format; /* as in Python's struct module */
} Matrix;

static inline Run *run_of(const Packed *packed, ptrdiff_t panel, ptrdiff_t run) {
    size_t size = sizeof(Run) + packed->lines * sizeof(Line);
    return (Run *)(packed->memory + panel * packed->panel_stride + run * size);
}

/* A line whose words have one int16 from each of two vectors. */
AVX2 static inline void interleave(Line *line, __m256i first, __m256i second) {
    __m256i low = _mm256_unpacklo_epi16(first, second), high = _mm256_unpackhi_epi16(first, second);
    ((__m256i *)line)[0] = _mm256_permute2x128_si256(low, high, 0x20);
    ((__m256i *)line)[1] = _mm256_permute2x128_si256(low, high, 0x31);
}

/* A line whose words have the low or the high byte of an int16 from each of four vectors. */
AVX2 INLINE void interleave_bytes(Line *line, const __m256i *samples, bool high) {
    __m256i pairs[2], low = _mm256_set1_epi16(0xFF);
    UNROLLED for (int k = 0; k < 2; k++, samples += 2)
        pairs[k] = high ? _mm256_srli_epi16(samples[0], 8) | (samples[1] & ~low)
                        : (samples[0] & low) | _mm256_slli_epi16(samples[1], 8);
    interleave(line, pairs[0], pairs[1]);
}

/* What floats need, to be rounded. */
typedef struct {
    uint64_t seed;
    Matrix steps;  /* each run raises one row of it to its own steps */
    ptrdiff_t row; /* that of the first run */
} Rounding;

/* ../_integer.pyi describes these two. */
AVX2 void pack(const Packed *packed, const Matrix *block, const double *origin,
               const Matrix *tallies, const Rounding *rounding, char *scratch);
void multiply(const Matrix *out, const Packed *left, const Packed *right, bool upper, bool scaled);
