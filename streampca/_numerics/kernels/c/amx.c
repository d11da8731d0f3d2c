/* AMX: one instruction multiplies 16 lines of two runs, with four int8 in a word. An int16 has its
 * low and its high byte in alternate lines, and takes four products:
 * (256a₁ + a₀)(256b₁ + b₀) = 65536a₁b₁ + 256(a₁b₀ + a₀b₁) + a₀b₀. */
#include "panels.h"

/* Earlier versions of clang release the registers at the end of each function that uses them. */
#if defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 14)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef AMX /* the tests define this, to run this file on any processor with AVX2 */
#define AMX __attribute__((target("avx2,fma,f16c,avx512f,amx-tile,amx-int8")))
#endif

/* GCC does not know what memory AMX's instructions read and write. */
#define FENCE(address) __asm__ volatile("" : : "r"(address) : "memory")

enum { STEP = 16 }; /* lines that a register holds */

typedef int32_t Sums __attribute__((vector_size(64), may_alias));

/* What a register holds. */
typedef struct {
    _Alignas(64) int32_t sums[STEP][WIDTH];
} Tile;

enum { GET_SUPPORTED = 0x1021, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 }; /* of arch_prctl */
enum { AMX_INT8 = 25 }; /* a bit of EDX in leaf 7 of CPUID */

static bool has_amx;

/* Finds whether the processor has AMX and Linux supports it, which changes nothing in the process.
 * It runs once, since CPUID is slow in a virtual machine. */
__attribute__((constructor)) static void find_amx(void) {
    unsigned eax, ebx, ecx, edx;
    uint64_t supported = 0;
    has_amx = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx >> AMX_INT8 & 1) &&
              !syscall(SYS_arch_prctl, GET_SUPPORTED, &supported) && (supported >> TILE_DATA & 1);
}

static bool runs_here(void) { return has_amx; }

/* Permission cannot be given back, and from then on Linux refuses small signal stacks to the whole
 * process. Linux in turn refuses permission if some thread already has such a stack. */
static bool request(void) { return !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA); }

AVX2 INLINE void pack_run(Run *run, int lines, const __m256i *samples, int size) {
    for (int line = 0; line < lines; line += size, samples += 4)
        UNROLLED for (int byte = 0; byte < size; byte++)
            interleave_bytes(&run->lines[line + byte], samples, byte);
    for (int j = 0; j < WIDTH; j++) run->left_start[j] = run->right_start[j] = 0;
}

AVX2 static void pack_bytes(Run *run, int lines, const __m256i *samples) {
    pack_run(run, lines, samples, 1);
}

AVX2 static void pack_words(Run *run, int lines, const __m256i *samples) {
    pack_run(run, lines, samples, 2);
}

/* Registers up to 3 hold sums, 4 and 5 the left run and 6 and 7 the right. */
AMX static void shape_registers(int samples) {
    int lines = MIN(STEP, samples / 4);
    struct {
        uint8_t palette, reserved[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1};
    for (int i = 0; i < 8; i++) {
        shapes.bytes[i] = 4 * (i / 2 == 2 ? lines : WIDTH);
        shapes.rows[i] = i / 2 == 3 ? lines : WIDTH;
    }
    FENCE(&shapes);
    if (samples) _tile_loadconfig(&shapes);
    else _tile_release();
}

/* On the left, a row holds the samples of one feature. Lines before `first` or from `end` are 0. */
AMX INLINE void transpose(Tile *to, const Line *from, int stride, int first, int end) {
    __m512i low = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8)), rows[STEP], next[STEP];
    UNROLLED for (int i = 0; i < STEP; i++)
        rows[i] = first <= i && i < end ? _mm512_load_si512(from + i * stride)
                                        : _mm512_set1_epi32(0);
    UNROLLED for (int bit = 0; bit < 4; bit++) { /* perfect shuffles, as in pack.c */
        UNROLLED for (int i = 0; i < STEP; i++)
            next[i] = _mm512_permutex2var_epi32(rows[i / 2], i % 2 ? high : low, rows[8 + i / 2]);
        UNROLLED for (int i = 0; i < STEP; i++) rows[i] = next[i];
    }
    UNROLLED for (int i = 0; i < STEP; i++) _mm512_store_si512(to->sums[i], rows[i]);
}

/* Adds the products of one step to registers 0, 1 and 2, by their powers of 256. */
AMX INLINE void add_step(const Tile *left, const Line *right, int size) {
    _tile_loadd(4, left, sizeof(Line));
    _tile_stream_loadd(6, right, size * sizeof(Line));
    if (size == 1) {
        _tile_dpbssd(0, 4, 6);
        return;
    }
    _tile_dpbuud(0, 4, 6);
    _tile_loadd(5, left + 1, sizeof(Line));
    _tile_dpbsud(1, 5, 6);
    _tile_stream_loadd(7, right + 1, size * sizeof(Line));
    _tile_dpbusd(1, 4, 7);
    _tile_dpbssd(2, 5, 7);
}

AMX INLINE void add_sums(Totals *totals, const Run *left, const Run *right, bool scaled, int size) {
    Tile lows, middles, highs;
    _tile_stored(0, &lows, sizeof(Line));
    if (size == 2) {
        _tile_stored(1, &middles, sizeof(Line));
        _tile_stored(2, &highs, sizeof(Line));
    }
    FENCE(&lows);
    UNROLLED for (int i = 0; i < WIDTH; i++) {
        Sums low = *(Sums *)lows.sums[i] + (int32_t)left->left_start[i];
        low += *(const Sums *)right->right_start;
        if (size == 2) {
            Sums middle = *(Sums *)middles.sums[i] + (low >> 8), carry = (middle + 128) >> 8;
            Sums high = *(Sums *)highs.sums[i] + carry;
            low = (low & 255) + (middle - carry * 256) * 256; /* small, so float32 holds it */
            add_sixteen(totals, i, (Line *)&high, 0x1p16f, left, right, scaled);
        }
        add_sixteen(totals, i, (Line *)&low, 1, left, right, scaled);
    }
}

/* The last step ends with the run. Where it overlaps the one before, the left has zeros. */
AMX INLINE void multiply_runs(Totals *totals, const Run *left, const Run *const *right, int count,
                              int lines, bool scaled, int size) {
    Tile transposed[LONGEST / 2 / STEP];
    int length = lines / size, height = MIN(STEP, length), last = length - height;
    for (int top = 0; top < length; top += STEP)
        for (int byte = 0; byte < size; byte++)
            transpose(&transposed[top / STEP * size + byte],
                      &left->lines[MIN(top, last) * size + byte], size, top - last, height);
    FENCE(transposed);
    for (int k = 0; k < count; k++) {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        for (int top = 0; top < length; top += STEP)
            add_step(&transposed[top / STEP * size], &right[k]->lines[MIN(top, last) * size], size);
        add_sums(&totals[k], left, right[k], scaled, size);
    }
}

AMX static void multiply_bytes(Totals *totals, const Run *left, const Run *const *right, int count,
                               int lines, bool scaled) {
    multiply_runs(totals, left, right, count, lines, scaled, 1);
}

AMX static void multiply_words(Totals *totals, const Run *left, const Run *const *right, int count,
                               int lines, bool scaled) {
    multiply_runs(totals, left, right, count, lines, scaled, 2);
}

const Variant AMX_BYTES = {"amx", 4, STRIP, runs_here, pack_bytes, multiply_bytes, shape_registers,
                           request};
const Variant AMX_WORDS = {"amx", 2, STRIP, runs_here, pack_words, multiply_words, shape_registers,
                           request, .wide = true};

#else /* no variant, rather than no module */
static bool runs_here(void) { return false; }
const Variant AMX_WORDS = {"amx", 2, STRIP, runs_here}, AMX_BYTES = {"amx", 4, STRIP, runs_here};
#endif
