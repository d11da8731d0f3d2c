/* The intrinsics that avx512.c, vnni.c and amx.c use, in plain C after Intel's definitions.
 * Included ahead of those files, it lets their variants run on any processor with AVX2. */
#include <cpuid.h>
#include <immintrin.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define AVX512 __attribute__((target("avx2,fma,f16c")))
#define VNNI AVX512
#define AMX AVX512
#define HAS_AVX512 1
#define HAS_VNNI 1
#define IS_AMD 1

typedef union __attribute__((may_alias)) {
    uint32_t words[16];
    int16_t s16[32];
    uint8_t u8[64];
    int8_t s8[64];
} Emulated;

static Emulated *aligned(const void *address) {
    if ((uintptr_t)address % 64) abort(); /* as the processor faults */
    return (Emulated *)address;
}

static Emulated set1(int32_t word) {
    Emulated result;
    for (int i = 0; i < 16; i++) result.words[i] = (uint32_t)word;
    return result;
}

static Emulated xor(Emulated a, Emulated b) {
    for (int i = 0; i < 16; i++) a.words[i] ^= b.words[i];
    return a;
}

static Emulated add(Emulated a, Emulated b, int sign) {
    for (int i = 0; i < 16; i++) a.words[i] += sign * b.words[i];
    return a;
}

static Emulated add16(Emulated a, Emulated b) {
    for (int i = 0; i < 32; i++) a.s16[i] = (int16_t)(a.s16[i] + b.s16[i]);
    return a;
}

static Emulated dpwssd(Emulated sums, Emulated a, Emulated b) {
    for (int i = 0; i < 32; i++) sums.words[i / 2] += (uint32_t)(a.s16[i] * b.s16[i]);
    return sums;
}

static Emulated dpbusd(Emulated sums, Emulated a, Emulated b) {
    for (int i = 0; i < 64; i++) sums.words[i / 4] += (uint32_t)(a.u8[i] * b.s8[i]);
    return sums;
}

static Emulated reversed(Emulated a) {
    Emulated result;
    for (int i = 0; i < 16; i++) result.words[i] = a.words[15 - i];
    return result;
}

static Emulated chosen(Emulated a, Emulated at, Emulated b) {
    for (int i = 0; i < 16; i++)
        at.words[i] = (at.words[i] & 16 ? &b : &a)->words[at.words[i] % 16];
    return at;
}

/* Linux's answers to arch_prctl about AMX. Tests read and set these three through ctypes. */
__attribute__((weak)) int amx_requests, amx_is_refused, amx_is_granted;

static long answer(long number, ...) {
    va_list arguments;
    va_start(arguments, number);
    int code = va_arg(arguments, int);
    if (code == 0x1021) *va_arg(arguments, uint64_t *) = 1 << 18;
    else if (code != 0x1023 || va_arg(arguments, int) != 18) abort();
    va_end(arguments);
    if (code == 0x1021) return 0;
    amx_requests++;
    amx_is_granted |= !amx_is_refused;
    return amx_is_granted ? 0 : -1;
}

#define syscall answer
#define __get_cpuid_count(leaf, part, eax, ebx, ecx, edx) (*(edx) = 1 << 25)

/* AMX's registers. One that has no shape has no rows. */
static _Thread_local struct {
    int rows, bytes;
    Emulated row[16];
} registers[8];

static void shape(const uint8_t *shapes) {
    memset(registers, 0, sizeof registers);
    for (int r = 0; shapes && r < 8; r++)
        registers[r].bytes = shapes[16 + 2 * r], registers[r].rows = shapes[48 + r];
}

static void move(int r, const void *memory, long stride, int store) {
    if (!registers[r].rows || !amx_is_granted) abort();
    for (int i = 0; i < registers[r].rows; i++) {
        void *row = &registers[r].row[i], *line = (char *)memory + i * stride;
        memcpy(store ? line : row, store ? row : line, registers[r].bytes);
    }
}

/* Unchecked, since it keeps to the registers and is most of the work. */
__attribute__((no_sanitize("address", "undefined"), optimize("O3"))) AVX512 static void
add_products(int c, int a, int b, int a_signed, int b_signed) {
    if (registers[a].bytes != 4 * registers[b].rows || registers[c].rows != registers[a].rows ||
        registers[c].bytes != registers[b].bytes)
        abort();
    for (int k = 0; k < registers[a].bytes; k++) {
        const Emulated *right = &registers[b].row[k / 4];
        uint32_t y[16];
        for (int j = 0; j < 16; j++)
            y[j] = b_signed ? right->s8[4 * j + k % 4] : right->u8[4 * j + k % 4];
        for (int i = 0; i < registers[c].rows; i++) {
            uint32_t x = a_signed ? registers[a].row[i].s8[k] : registers[a].row[i].u8[k];
            for (int j = 0; j < 16; j++) registers[c].row[i].words[j] += x * y[j];
        }
    }
}

#undef _tile_loadd
#undef _tile_stream_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbssd
#undef _tile_dpbsud
#undef _tile_dpbusd
#undef _tile_dpbuud
#define _tile_loadconfig(shapes) shape((const uint8_t *)(shapes))
#define _tile_release() shape(NULL)
#define _tile_loadd(r, memory, stride) move(r, memory, stride, 0)
#define _tile_stream_loadd _tile_loadd
#define _tile_stored(r, memory, stride) move(r, memory, stride, 1)
#define _tile_zero(r) memset(registers[r].row, 0, sizeof registers[r].row)
#define _tile_dpbssd(c, a, b) add_products(c, a, b, 1, 1)
#define _tile_dpbsud(c, a, b) add_products(c, a, b, 1, 0)
#define _tile_dpbusd(c, a, b) add_products(c, a, b, 0, 1)
#define _tile_dpbuud(c, a, b) add_products(c, a, b, 0, 0)

#define __m512i Emulated
#define _mm512_set_epi32(...) reversed((Emulated){{__VA_ARGS__}})
#define _mm512_permutex2var_epi32 chosen
#define _mm512_load_si512(address) (*aligned(address))
#define _mm512_store_si512(address, value) (*aligned(address) = (value))
#define _mm512_set1_epi32 set1
#define _mm512_xor_si512 xor
#define _mm512_add_epi32(a, b) add(a, b, 1)
#define _mm512_sub_epi32(a, b) add(a, b, -1)
#define _mm512_add_epi16 add16
#define _mm512_madd_epi16(a, b) dpwssd(set1(0), a, b)
#define _mm512_dpwssd_epi32 dpwssd
#define _mm512_dpbusd_epi32 dpbusd
