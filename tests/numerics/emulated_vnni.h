/* The AVX-512 intrinsics that _bytes.c uses, in plain C after Intel's definitions.
 * Included ahead of that file, it lets the VNNI kernel run on any processor with AVX2. */
#include <Python.h>
#include <immintrin.h>
#include <stdint.h>
#include <stdlib.h>

#define VNNI __attribute__((target("avx2")))
#define HAS_VNNI 1

typedef union { uint32_t words[16]; uint8_t u8[64]; int8_t s8[64]; } Emulated;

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

static Emulated dpbusd(Emulated sums, Emulated a, Emulated b) {
    for (int i = 0; i < 64; i++) sums.words[i / 4] += (uint32_t)(a.u8[i] * b.s8[i]);
    return sums;
}

#define __m512i Emulated
#define _mm512_load_si512(address) (*aligned(address))
#define _mm512_store_si512(address, value) (*aligned(address) = (value))
#define _mm512_set1_epi32 set1
#define _mm512_xor_si512 xor
#define _mm512_dpbusd_epi32 dpbusd
