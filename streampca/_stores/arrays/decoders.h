/* Undoing HDF5's filters for one chunk. Only _chunks.c includes this file.
 *
 * Each decoder returns whether `in` is valid and fills `out` exactly. It touches nothing outside
 * those two, whatever `in` holds.
 */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned char byte;
typedef ptrdiff_t Size;

static Size least(Size a, Size b) { return a < b ? a : b; }

/* The bytes from `at` up to `end`. */
typedef struct {
    byte *at, *end;
} Bytes;

static Size length(Bytes bytes) { return bytes.end - bytes.at; }

typedef struct {
    Size itemsize;
    uintptr_t decompress; /* the address of another library's function, for gzip and zstd */
    void *context;        /* what that function takes first */
} Settings;

typedef int Decoder(Bytes in, Bytes out, const Settings *settings);

/* ---- gzip and zstd, which other libraries decode */

typedef int Libdeflate(void *, const void *, size_t, void *, size_t, size_t *);
typedef size_t Zstd(void *, void *, size_t, const void *, size_t);

/* `libdeflate_zlib_decompress` returns 0 on success. */
static int gzip(Bytes in, Bytes out, const Settings *settings) {
    Libdeflate *decompress = (Libdeflate *)settings->decompress;
    return !decompress(settings->context, in.at, length(in), out.at, length(out), NULL);
}

/* `ZSTD_decompressDCtx` returns the size of its output, or a huge number on failure. */
static int zstd(Bytes in, Bytes out, const Settings *settings) {
    Zstd *decompress = (Zstd *)settings->decompress;
    size_t size = length(out);
    return decompress(settings->context, out.at, size, in.at, length(in)) == size;
}

/* ---- LZF and LZ4, whose output is made of literals and of repeats of earlier output */

/* Move `count` bytes from `in` to `out`, and advance both. One copy of a fixed length is quicker
 * than an exact one, and what it writes in excess is overwritten later. */
static inline int take_literals(Bytes *in, Bytes *out, Size count) {
    Size room = least(length(*in), length(*out));
    if (count > room) return 0;
    if (count <= 32 && room >= 32) memcpy(out->at, in->at, 32);
    else memcpy(out->at, in->at, count);
    in->at += count, out->at += count;
    return 1;
}

/* Append `count` bytes that repeat the output from `distance` bytes back. They may overlap it. */
static inline int repeat(Bytes *out, const byte *first, Size distance, Size count) {
    if (!distance || distance > out->at - first || count > length(*out)) return 0;
    byte *to = out->at, *from = to - distance;
    if (distance >= 8 && count + 8 <= length(*out))
        for (Size at = 0; at < count; at += 8) memcpy(to + at, from + at, 8);
    else if (distance == 1) memset(to, *from, count);
    else
        for (Size at = 0; at < count; at++) to[at] = from[at];
    out->at += count;
    return 1;
}

/* The top three bits of a control byte give the length of a repeat, or are 0 for literals. */
static int lzf(Bytes in, Bytes out, const Settings *settings) {
    for (const byte *first = out.at; length(in);) {
        Size control = *in.at++, count = control >> 5, low = control & 31;
        if (!count) {
            if (!take_literals(&in, &out, low + 1)) return 0;
            continue;
        }
        if (length(in) < 1 + (count == 7)) return 0;
        if (count == 7) count += *in.at++;
        if (!repeat(&out, first, (low << 8) + *in.at++ + 1, count + 2)) return 0;
    }
    return !length(out);
}

/* Return a length, given its first four bits as `count`. If those are 15, the next bytes are added
 * to it, up to and including the first byte that is not 255. Return -1 if those bytes are cut off,
 * or if the length passes `most` before they end. */
static inline Size lz4_count(Bytes *in, Size count, Size most) {
    for (int goes_on = count == 15; goes_on; goes_on = *in->at++ == 255) {
        if (!length(*in) || count > most) return -1;
        count += *in->at;
    }
    return count;
}

/* A token counts some literals and the repeat that follows. The last token has no repeat. */
static int lz4(Bytes in, Bytes out) {
    for (const byte *first = out.at; length(in);) {
        Size token = *in.at++, count = lz4_count(&in, token >> 4, length(out));
        if (count < 0 || !take_literals(&in, &out, count)) return 0;
        if (length(in) < 2) break;
        Size distance = in.at[0] | in.at[1] << 8;
        in.at += 2;
        count = lz4_count(&in, token & 15, length(out));
        if (count < 0 || !repeat(&out, first, distance, count + 4)) return 0;
    }
    return !length(in) && !length(out);
}

/* ---- Shuffles, which store the first bytes or bits of all items, then the second, and so on */

static inline void interleave(byte *to, const byte *planes, Size items, Size itemsize) {
    for (Size item = 0; item < items; item++)
        for (Size plane = 0; plane < itemsize; plane++)
            to[item * itemsize + plane] = planes[plane * items + item];
}

static void join_planes(byte *to, const byte *planes, Size items, Size itemsize) {
    switch (itemsize) { /* the compiler uses vectors if it knows the size */
    case 1: memcpy(to, planes, items); break;
    case 2: interleave(to, planes, items, 2); break;
    case 4: interleave(to, planes, items, 4); break;
    case 8: interleave(to, planes, items, 8); break;
    default: interleave(to, planes, items, itemsize);
    }
}

static int unshuffle(Bytes in, Bytes out, const Settings *settings) {
    if (length(in) != length(out)) return 0;
    Size items = length(in) / settings->itemsize, whole = items * settings->itemsize;
    join_planes(out.at, in.at, items, settings->itemsize);
    memcpy(out.at + whole, in.at + whole, length(in) - whole);
    return 1;
}

/* Transpose the 8 × 8 bits of each column of eight rows, by swapping ever smaller squares. */
static void transpose_bits(byte *rows, Size width) {
    static const byte low_bits[] = {[4] = 0x0f, [2] = 0x33, [1] = 0x55};
    for (int side = 4; side; side /= 2)
        for (int row = 0; row < 8; row++) {
            if (row & side) continue;
            byte *upper = rows + row * width, *lower = upper + side * width;
            uint64_t mask = low_bits[side] * UINT64_C(0x0101010101010101), a, b;
            Size at = 0;
            for (; at + 8 <= width; at += 8) { /* eight columns at once */
                memcpy(&a, upper + at, 8), memcpy(&b, lower + at, 8);
                uint64_t differs = (a >> side ^ b) & mask;
                a ^= differs << side, b ^= differs;
                memcpy(upper + at, &a, 8), memcpy(lower + at, &b, 8);
            }
            for (; at < width; at++) {
                byte differs = (upper[at] >> side ^ lower[at]) & mask;
                upper[at] ^= differs << side, lower[at] ^= differs;
            }
        }
}

static uint64_t take_big_endian(Bytes *in, int size) {
    uint64_t number = 0;
    while (size--) number = number << 8 | *in->at++;
    return number;
}

/* Decode one block of bitshuffle, which has a multiple of eight items. */
static int bitshuffled_block(Bytes *in, Bytes out, Size itemsize, byte *planes) {
    if (length(*in) < 4) return 0;
    uint64_t size = take_big_endian(in, 4);
    if (size > (uint64_t)length(*in) || !lz4((Bytes){in->at, in->at + size}, out)) return 0;
    in->at += size;
    Size items = length(out) / itemsize;
    for (Size plane = 0; plane < length(out); plane += items) {
        transpose_bits(out.at + plane, items / 8);
        join_planes(planes + plane, out.at + plane, items / 8, 8);
    }
    join_planes(out.at, planes, items, itemsize);
    return 1;
}

/* Bitshuffle with LZ4 stores the sizes of the whole and of a block, then the blocks, and then any
 * last few items as they are. */
static int bitshuffle(Bytes in, Bytes out, const Settings *settings) {
    if (length(in) < 12 || take_big_endian(&in, 8) != (uint64_t)length(out)) return 0;
    uint64_t declared = take_big_endian(&in, 4), eight = 8 * (uint64_t)settings->itemsize;
    if (!declared || declared % eight) return 0;
    Size rest = length(out) % eight, left = length(out) - rest;
    Size block = declared < (uint64_t)left ? (Size)declared : left;
    byte *planes = malloc(block + 1);
    for (; planes && left; left -= block, out.at += block) {
        block = least(block, left);
        if (!bitshuffled_block(&in, (Bytes){out.at, out.at + block}, settings->itemsize, planes))
            break;
    }
    free(planes);
    return !left && take_literals(&in, &out, rest);
}

/* ---- The checksum */

/* Reduce a sum modulo 65535 as ones' complement addition does, which gives 0 only for 0. */
static uint64_t folded(uint64_t sum) { return sum ? (sum - 1) % 65535 + 1 : 0; }

/* Check the Fletcher-32 checksum in the last four bytes. Nothing is written. */
static int fletcher32(Bytes in, Bytes out, const Settings *settings) {
    if (length(in) < 4) return 0;
    const byte *stored = in.end -= 4;
    uint64_t low = 0, high = 0;
    while (length(in) > 1) {
        for (Size words = least(length(in) / 2, 1 << 20); words; words--, in.at += 2)
            high += low += in.at[0] << 8 | in.at[1];
        low = folded(low), high = folded(high);
    }
    if (length(in)) high += low += in.at[0] << 8;
    low = folded(low), high = folded(high);
    const byte sums[] = {low & 255, low >> 8, high & 255, high >> 8};
    const byte swapped[] = {sums[1], sums[0], sums[3], sums[2]}; /* as before HDF5 1.6.3 */
    return !memcmp(stored, sums, 4) || !memcmp(stored, swapped, 4);
}

static Decoder *decoder_named(const char *name, const Settings *settings) {
    if (!strcmp(name, "gzip")) return settings->context ? gzip : NULL;
    if (!strcmp(name, "zstd")) return settings->context ? zstd : NULL;
    if (!strcmp(name, "lzf")) return lzf;
    if (!strcmp(name, "shuffle")) return unshuffle;
    if (!strcmp(name, "bitshuffle")) return bitshuffle;
    if (!strcmp(name, "fletcher32")) return fletcher32;
    return NULL;
}
