/* From a block to packed runs. A band of features is copied, one run at a time, so that it stays in
 * cache while each of its panels is tallied, centred, scaled, rounded and packed. */
#include "panels.h"
#include <math.h>
#include <string.h>

enum { AHEAD = 8 }; /* samples by which fetching leads copying */

/* One run of one panel, on its way to being packed. */
typedef struct {
    const char *values; /* as the block has them; each sample's are BAND bytes after the last's */
    char format;
    int count;            /* of samples */
    const double *origin; /* of the panel's features */
    double *tallies[4];   /* likewise */
    __m256 (*floats)[2];
    __m256i *samples;
} Piece;

/* ---- Copying. */

/* A square whose rows are 16 bytes long. Each perfect shuffle moves one bit of the index. */
AVX2 INLINE void transpose(char *to, const char *from, ptrdiff_t stride, int size) {
    __m128i rows[16], next[16];
    int side = 16 / size;
    UNROLLED for (int i = 0; i < side; i++) rows[i] = _mm_loadu_si128((void *)(from + i * stride));
    UNROLLED for (int bit = 0; bit < __builtin_ctz(side); bit++) {
        UNROLLED for (int i = 0; i < side / 2; i++) {
            __m128i a = rows[i], b = rows[side / 2 + i];
            next[2 * i] = size == 1   ? _mm_unpacklo_epi8(a, b)
                          : size == 2 ? _mm_unpacklo_epi16(a, b)
                                      : _mm_unpacklo_epi32(a, b);
            next[2 * i + 1] = size == 1   ? _mm_unpackhi_epi8(a, b)
                              : size == 2 ? _mm_unpackhi_epi16(a, b)
                                          : _mm_unpackhi_epi32(a, b);
        }
        UNROLLED for (int i = 0; i < side; i++) rows[i] = next[i];
    }
    UNROLLED for (int i = 0; i < side; i++) _mm_store_si128((void *)(to + i * BAND), rows[i]);
}

/* Where each feature's samples lie side by side, whole squares are transposed. */
AVX2 INLINE void copy_by_feature(char *band, Matrix part, int size) {
    int side = 16 / size;
    for (ptrdiff_t j = 0; j < part.columns; j += side) {
        const char *top = part.data + j * part.column_stride;
        ptrdiff_t i = 0, width = MIN(side, part.columns - j);
        for (; part.row_stride == size && width == side && i + side <= part.rows; i += side) {
            if (i * size % 64 == 0 && j + WIDTH + side <= part.columns)
                UNROLLED for (int k = WIDTH; k < WIDTH + side; k++)
                    __builtin_prefetch(top + k * part.column_stride + i * size, 0, 2);
            transpose(band + i * BAND + j * size, top + i * size, part.column_stride, size);
        }
        for (; i < part.rows; i++)
            for (int k = 0; k < width; k++)
                memcpy(band + i * BAND + (j + k) * size,
                       top + i * part.row_stride + k * part.column_stride, size);
    }
}

AVX2 static void copy_by_sample(char *band, Matrix part) {
    ptrdiff_t length = part.columns * part.itemsize, i = 0;
    if (length <= 32 && part.row_stride == length) /* a short sample is copied with what follows */
        for (; i * length + 32 <= part.rows * length; i++)
            *(__m256i *)(band + i * BAND) = _mm256_loadu_si256((void *)(part.data + i * length));
    for (; i < part.rows; i++) {
        const char *row = part.data + i * part.row_stride;
        if (i + AHEAD < part.rows)
            UNROLLED for (int k = 0; k <= BAND; k += 64)
                __builtin_prefetch(row + AHEAD * part.row_stride + k);
        if (length == BAND) /* a fixed length needs no call */
            UNROLLED for (int k = 0; k < BAND; k += 32)
                *(__m256i *)(band + i * BAND + k) = _mm256_loadu_si256((void *)(row + k));
        else memcpy(band + i * BAND, row, length);
    }
}

/* The spare features of the last panel may hold anything: nothing that comes of them is used. */
AVX2 static void copy_band(char *band, Matrix part) {
    if (part.column_stride == part.itemsize) copy_by_sample(band, part);
    else if (part.itemsize == 1) copy_by_feature(band, part, 1);
    else if (part.itemsize == 2) copy_by_feature(band, part, 2);
    else copy_by_feature(band, part, 4);
}

/* ---- Integers. */

/* Sixteen values. Those of uint16 are less 2¹⁵. */
AVX2 static inline __m256i load_integers(const void *values, char format) {
    switch (format) {
    case '?': return _mm256_cvtepu8_epi16(_mm_min_epu8(_mm_load_si128(values), _mm_set1_epi8(1)));
    case 'B': return _mm256_cvtepu8_epi16(_mm_load_si128(values));
    case 'b': return _mm256_cvtepi8_epi16(_mm_load_si128(values));
    case 'H': return _mm256_load_si256(values) ^ _mm256_set1_epi16(INT16_MIN);
    default: return _mm256_load_si256(values);
    }
}

AVX2 INLINE void move_integers(Piece piece, __m256i origin, char format) {
    for (int i = 0; i < piece.count; i++)
        piece.samples[i] =
            _mm256_subs_epi16(load_integers(piece.values + i * BAND, format), origin);
}

/* Unpacking puts features 0 to 3 and 8 to 11 in the first vector, and the others in the second. */
AVX2 INLINE void tally_integers(Piece piece, bool squared) {
    __m256i sums[2] = {0}, squares[2] = {0}, peaks[2] = {0}, most = _mm256_set1_epi32(INT32_MAX);
    for (const __m256i *z = piece.samples; z < piece.samples + piece.count; z += 2) {
        __m256i pairs[2] = {_mm256_unpacklo_epi16(z[0], z[1]), _mm256_unpackhi_epi16(z[0], z[1])};
        UNROLLED for (int k = 0; k < 2; k++) {
            __m256i two = _mm256_madd_epi16(pairs[k], pairs[k]);
            sums[k] = _mm256_add_epi32(sums[k], _mm256_madd_epi16(pairs[k], _mm256_set1_epi16(1)));
            squares[k] = _mm256_min_epu32(_mm256_add_epi32(squares[k], two), most);
            peaks[k] = _mm256_max_epu32(peaks[k], two);
        }
    }
    UNROLLED for (int j = 0; j < WIDTH; j++) {
        int k = j / 4 % 2, lane = j / 8 * 4 + j % 4;
        piece.tallies[0][j] += (int32_t)((Words)sums[k])[lane];
        if (!squared) continue;
        piece.tallies[1][j] += ((Words)squares[k])[lane];
        piece.tallies[2][j] = MAX(piece.tallies[2][j], ((Words)squares[k])[lane]);
        piece.tallies[3][j] = MAX(piece.tallies[3][j], ((Words)peaks[k])[lane]);
    }
}

AVX2 static void pack_integers(const Packed *packed, Run *run, Piece piece) {
    _Alignas(32) int16_t words[WIDTH];
    for (int j = 0; j < WIDTH; j++) {
        words[j] = (int16_t)((int32_t)piece.origin[j] - (piece.format == 'H' ? 32768 : 0));
        run->steps[j] = 1, run->means[j] = 0;
    }
    __m256i origin = _mm256_load_si256((__m256i *)words);
    if (piece.format == 'B') move_integers(piece, origin, 'B'); /* the commonest has its own loop */
    else move_integers(piece, origin, piece.format);
    packed->variant->pack(run, packed->lines, piece.samples);
    if (piece.tallies[3]) tally_integers(piece, true);
    else if (piece.tallies[0]) tally_integers(piece, false);
}

/* ---- Floats.
 *
 * A value x becomes q = round((x − mean) / step + u + w), where u is drawn for the sample and w for
 * the feature and run, each uniform on (−½, ½). Whatever the data, the errors of rounding are then
 * uniform, and any two are independent, since they differ in u or in w. A run's starts take u out
 * of the products again. And w needs no taking out, since the run's values sum to zero. */

/* Eight values. Those of format H are the bits of bfloat16. */
AVX2 static inline __m256 load_floats(const char *values, int half, char format) {
    if (format == 'f') return ((const __m256 *)values)[half];
    __m128i bits = ((const __m128i *)values)[half];
    if (format == 'e') return _mm256_cvtph_ps(bits);
    return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16);
}

AVX2 static inline __m256d widen(__m256 values, int half) {
    __m128 part = half ? _mm256_extractf128_ps(values, 1) : _mm256_castps256_ps128(values);
    return _mm256_cvtps_pd(part);
}

AVX2 static inline void add_to(double *totals, __m256d values) {
    _mm256_storeu_pd(totals, _mm256_loadu_pd(totals) + values);
}

/* The finaliser of SplitMix64. */
static inline uint64_t scramble(uint64_t x) {
    x = (x + 1) * 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

/* Eight numbers that are uniform on (−½, ½), and depend only on the seed and the index. */
AVX2 static inline __m256 uniform(uint64_t seed, uint64_t index) {
    __m128i bits = _mm_set_epi64x(scramble(seed + 2 * index), scramble(seed + 2 * index + 1));
    return (_mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(bits)) + 0.5f) * 0x1p-16f;
}

/* Of eight features, about their first sample. */
typedef struct {
    __m256d sums[2];
    __m256 first, squares, least, most;
} Extent;

AVX2 INLINE Extent measure(Piece piece, int half, char format) {
    Extent extent = {.first = load_floats(piece.values, half, format)};
    for (ptrdiff_t top = 0; top < piece.count; top += GROUP) {
        __m256 sum = {0}, squares = {0}, least = {0}, most = {0};
        UNROLLED for (int i = 0; i < GROUP; i++) {
            __m256 z = load_floats(piece.values + (top + i) * BAND, half, format) - extent.first;
            piece.floats[top + i][half] = z;
            sum += z, squares = _mm256_fmadd_ps(z, z, squares);
            least = _mm256_min_ps(least, z), most = _mm256_max_ps(most, z);
        }
        UNROLLED for (int k = 0; k < 2; k++) extent.sums[k] += widen(sum, k);
        extent.squares += squares;
        extent.least = _mm256_min_ps(extent.least, least);
        extent.most = _mm256_max_ps(extent.most, most);
    }
    return extent;
}

/* The finest step at which no value is too large for the variant and, unless that is wide, the
 * squares sum to less than 2³¹. By Cauchy and Schwarz, no sum of products is then larger. The
 * limits leave room for the dither. The least step keeps a product of two in float32's range. */
AVX2 static inline __m256 finest_step(Extent extent, __m256 mean, int count,
                                      const Variant *variant) {
    float largest = variant->wide ? 32760 : variant->depth == 2 ? 16380 : 125;
    __m256 squares = extent.squares * 1.0001f - (float)count * mean * mean;
    __m256 size = _mm256_max_ps(extent.most - mean, mean - extent.least);
    __m256 step = _mm256_max_ps(size / largest, _mm256_set1_ps(0x1p-55f));
    if (!variant->wide)
        step = _mm256_max_ps(step, _mm256_sqrt_ps(_mm256_max_ps((__m256){0}, squares)) / 46250.f);
    return _mm256_and_ps(step, _mm256_cmp_ps(extent.most, extent.least, _CMP_NEQ_UQ));
}

AVX2 static void pack_floats(const Packed *packed, Run *run, Piece piece, const float *u,
                             float u_squares, uint64_t seed) {
    __m256 scales[2], shifts[2], with_u[2] = {0};
    double count = piece.count, root = sqrt(count), share = 1 / count;
    UNROLLED for (int half = 0; half < 2; half++) {
        Extent extent = piece.format == 'f'   ? measure(piece, half, 'f')
                        : piece.format == 'e' ? measure(piece, half, 'e')
                                              : measure(piece, half, 'H');
        __m256 mean = _mm256_set_m128(_mm256_cvtpd_ps(extent.sums[1] * share),
                                      _mm256_cvtpd_ps(extent.sums[0] * share));
        __m256 w = uniform(seed, half);
        /* A step that varies keeps float32's own rounding from repeating where the data does. */
        __m256 step = finest_step(extent, mean, piece.count, packed->variant);
        step *= 1.0005f + w * 0.001f;
        scales[half] = _mm256_and_ps(1 / step, _mm256_cmp_ps(step, (__m256){0}, _CMP_GT_OQ));
        shifts[half] = _mm256_fnmadd_ps(mean, scales[half], w);
        _mm256_store_ps(run->steps + 8 * half, step);
        UNROLLED for (int k = 0; k < 2; k++) {
            int j = 8 * half + 4 * k;
            __m256d offset = widen(extent.first, k) - _mm256_loadu_pd(piece.origin + j);
            offset += extent.sums[k] * share;
            _mm256_store_pd(run->means + j, root * offset);
            add_to(piece.tallies[0] + j, count * offset);
            add_to(piece.tallies[1] + j, count * widen(step, k) * widen(step, k));
        }
    }
    _Pragma("GCC unroll 2") for (ptrdiff_t i = 0; i < piece.count; i++) {
        __m256i q[2];
        UNROLLED for (int half = 0; half < 2; half++) {
            __m256 v = _mm256_fmadd_ps(piece.floats[i][half], scales[half], shifts[half] + u[i]);
            with_u[half] = _mm256_fmadd_ps(v, _mm256_set1_ps(u[i]), with_u[half]);
            q[half] = _mm256_cvtps_epi32(v);
        }
        piece.samples[i] = _mm256_permute4x64_epi64(_mm256_packs_epi32(q[0], q[1]), 0xD8);
    }
    packed->variant->pack(run, packed->lines, piece.samples);
    /* Σ (q − u)(q′ − u) = Σ q q′ − (Σ u q − ½ Σ u²) − (Σ u q′ − ½ Σ u²) */
    UNROLLED for (int half = 0; half < 2; half++) {
        Words excess = (Words)_mm256_cvtps_epi32(with_u[half] - u_squares / 2);
        ((Words *)run->left_start)[half] -= excess;
        ((Words *)run->right_start)[half] -= excess;
    }
}

/* ---- The loop over runs, bands and panels. */

/* Draws u for a run, and returns Σ u². */
AVX2 static float draw_for_samples(float *u, int count, uint64_t seed) {
    for (int i = 0; i < count; i += 8) _mm256_storeu_ps(u + i, uniform(seed, i));
    for (int i = count; i % 8; i++) u[i] = 0;
    __m256 sums = {0};
    for (int i = 0; i < count; i += 8) sums += _mm256_loadu_ps(u + i) * _mm256_loadu_ps(u + i);
    return (sums[0] + sums[1] + sums[2] + sums[3]) + (sums[4] + sums[5] + sums[6] + sums[7]);
}

AVX2 static void raise_steps(const Rounding *rounding, ptrdiff_t run, ptrdiff_t first,
                             const float *steps) {
    const Matrix *table = &rounding->steps;
    float *row = (float *)(table->data + (rounding->row + run) % table->rows * table->row_stride);
    for (int j = 0; j < WIDTH; j++) row[first + j] = MAX(row[first + j], steps[j]);
}

AVX2 void pack(const Packed *packed, const Matrix *block, const double *origin,
               const Matrix *tallies, const Rounding *rounding, char *scratch) {
    int room = packed->lines * packed->variant->depth, size = block->itemsize;
    Piece piece = {.format = block->format,
                   .floats = (void *)(scratch + room * BAND),
                   .samples = (void *)(scratch + room * (BAND + sizeof *piece.floats))};
    float u[LONGEST];
    if (block->columns % WIDTH) memset(scratch, 0, room * BAND);
    for (ptrdiff_t run = 0; run < packed->runs; run++) {
        piece.count = (int)MIN(room, block->rows - run * room);
        memset(piece.samples + piece.count, 0, (room - piece.count) * sizeof(__m256i));
        uint64_t seed = rounding ? scramble(rounding->seed + run * room) : 0;
        float u_squares = rounding ? draw_for_samples(u, piece.count, ~seed) : 0;
        for (ptrdiff_t first = 0; first < block->columns; first += BAND / size) {
            Matrix part = *block;
            part.data += run * room * part.row_stride + first * part.column_stride;
            part.rows = piece.count, part.columns = MIN(BAND / size, block->columns - first);
            copy_band(scratch, part);
            /* `measure` takes whole groups, to which copies of the first sample add nothing. */
            for (int i = piece.count; i % GROUP; i++) memcpy(scratch + i * BAND, scratch, BAND);
            for (ptrdiff_t j = first; j < first + part.columns; j += WIDTH) {
                piece.values = scratch + (j - first) * size, piece.origin = origin + j;
                for (int k = 0; k < tallies->rows; k++)
                    piece.tallies[k] = (double *)(tallies->data + k * tallies->row_stride) + j;
                Run *to = run_of(packed, j / WIDTH, run);
                if (rounding) {
                    pack_floats(packed, to, piece, u, u_squares, seed + j);
                    raise_steps(rounding, run, j, to->steps);
                } else
                    pack_integers(packed, to, piece);
            }
        }
    }
}
