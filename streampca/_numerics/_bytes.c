/* Exact sums of products of 8-bit features, on x86-64. byte_products.py is the only caller.
 *
 * A run of samples is packed into panels of 16 features, in which a 32-bit word holds consecutive
 * samples of one feature. A kernel multiplies a few features of one panel (the left) by whole
 * panels (the right) in 32-bit registers, and the result is added to a float64 matrix.
 *
 * Each kernel is quickest at a sum that is too large by one term that depends only on the left
 * feature and one that depends only on the right. A panel carries these, its excess. */
#include <Python.h>
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))
#ifndef VNNI /* the tests define these two, to run that kernel on any processor with AVX2 */
#define VNNI __attribute__((target("avx2,avx512f,avx512vnni")))
#define HAS_VNNI (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vnni"))
#endif
#define UNROLLED _Pragma("GCC unroll 8")

enum {
    WIDTH = 16,  /* features in a panel: a line of words is one cache line */
    LINES = 512, /* lines in a panel: at most 2¹¹ products of at most 2¹⁶ cannot overflow */
    STRIP = 64,  /* features on the right at a time: their panels stay in the L2 cache */
    SPAN = 32,   /* features on the right in the widest kernel */
    AHEAD = 8,   /* samples by which fetching leads packing */
};

typedef struct {
    _Alignas(64) int32_t words[LINES][WIDTH];
    int32_t sums[WIDTH], left_excess[WIDTH], right_excess[WIDTH];
} Panel;

typedef struct {
    const char *name;
    int depth;         /* samples in a word */
    int height, width; /* features on the left and on the right of one `multiply` */
    void (*tally)(Panel *, int lines);
    void (*multiply)(const int32_t *left, const Panel *right, int lines, int32_t (*out)[SPAN]);
} Kernel;

/* ---- AVX2: two int16 in a word. The multiplier is the bottleneck, so Winograd's inner product
 * (1968) halves its work: (a₀ + b₁)(a₁ + b₀) = a₀b₀ + a₁b₁ + a₀a₁ + b₀b₁. */

/* Sums kept as __m256i would be moved out of the registers by GCC. */
typedef int32_t Int32x8 __attribute__((vector_size(32)));

AVX2 static void tally_avx2(Panel *panel, int lines) {
    for (int half = 0; half < WIDTH; half += 8) {
        Int32x8 sums = {0}, excess = {0};
        for (int line = 0; line < lines; line += 2) {
            __m256i a0 = *(__m256i *)&panel->words[line][half];
            __m256i a1 = *(__m256i *)&panel->words[line + 1][half];
            sums += (Int32x8)_mm256_madd_epi16(_mm256_add_epi16(a0, a1), _mm256_set1_epi16(1));
            excess += (Int32x8)_mm256_madd_epi16(a0, a1);
        }
        memcpy(panel->sums + half, &sums, sizeof sums);
        memcpy(panel->left_excess + half, &excess, sizeof excess);
        memcpy(panel->right_excess + half, &excess, sizeof excess);
    }
}

AVX2 static void multiply_avx2(const int32_t *left, const Panel *right, int lines,
                               int32_t (*out)[SPAN]) {
    Int32x8 sums[4][2];
    UNROLLED for (int i = 0; i < 4; i++) sums[i][0] = sums[i][1] = (Int32x8){0};
    const __m256i *b0 = (const __m256i *)right->words, *b1 = b0 + 2;
    UNROLLED for (int pairs = lines / 2; pairs; pairs--, left += 2 * WIDTH, b0 += 4, b1 += 4) {
        UNROLLED for (int i = 0; i < 4; i++) {
            __m256i a0 = _mm256_set1_epi32(left[i]), a1 = _mm256_set1_epi32(left[WIDTH + i]);
            UNROLLED for (int j = 0; j < 2; j++)
                sums[i][j] += (Int32x8)_mm256_madd_epi16(_mm256_add_epi16(a0, b1[j]),
                                                         _mm256_add_epi16(a1, b0[j]));
        }
    }
    UNROLLED for (int i = 0; i < 4; i++)
        UNROLLED for (int j = 0; j < 2; j++) ((Int32x8 *)out[i])[j] = sums[i][j];
}

/* ---- AVX-512 VNNI: four int8 in a word. One factor must be unsigned: a(b + 128) = ab + 128a. */

VNNI static void tally_vnni(Panel *panel, int lines) {
    __m512i sums = _mm512_set1_epi32(0), ones = _mm512_set1_epi32(0x01010101);
    for (int line = 0; line < lines; line++)
        sums = _mm512_dpbusd_epi32(sums, ones, _mm512_load_si512(panel->words[line]));
    _mm512_store_si512(panel->sums, sums);
    for (int j = 0; j < WIDTH; j++) {
        panel->left_excess[j] = 128 * panel->sums[j];
        panel->right_excess[j] = 0;
    }
}

VNNI static void multiply_vnni(const int32_t *left, const Panel *right, int lines,
                               int32_t (*out)[SPAN]) {
    __m512i sums[8][2], signs = _mm512_set1_epi32((int32_t)0x80808080);
    UNROLLED for (int i = 0; i < 8; i++) sums[i][0] = sums[i][1] = _mm512_set1_epi32(0);
    for (int line = 0; line < lines; line++, left += WIDTH) {
        UNROLLED for (int j = 0; j < 2; j++) {
            __m512i b = _mm512_xor_si512(_mm512_load_si512(right[j].words[line]), signs);
            UNROLLED for (int i = 0; i < 8; i++)
                sums[i][j] = _mm512_dpbusd_epi32(sums[i][j], b, _mm512_set1_epi32(left[i]));
        }
    }
    UNROLLED for (int i = 0; i < 8; i++)
        UNROLLED for (int j = 0; j < 2; j++) _mm512_store_si512(out[i] + j * WIDTH, sums[i][j]);
}

static const Kernel KERNELS[] = {
    {"avx512-vnni", 4, 8, 32, tally_vnni, multiply_vnni},
    {"avx2", 2, 4, 16, tally_avx2, multiply_avx2},
};

/* How many of KERNELS, the last ones, both the processor and the operating system support. */
static int usable(void) { return !__builtin_cpu_supports("avx2") ? 0 : HAS_VNNI ? 2 : 1; }

/* ---- Packing. */

typedef struct {
    const uint8_t *data;
    Py_ssize_t sample_stride, feature_stride;
    int samples, lines;    /* lines are padded with zeros, to an even number */
    uint8_t ceiling, flip; /* z = min(byte, ceiling) ^ flip, as int8 */
} Run;

/* The first `count` panels, whose features must lie side by side. */
AVX2 static void pack_by_sample(Run run, int depth, Panel *panels, int count) {
    __m128i ceiling = _mm_set1_epi8((char)run.ceiling), flip = _mm_set1_epi8((char)run.flip);
    for (int line = 0; line < run.lines; line++)
        for (int p = 0; p < count; p++) {
            __m128i z[4] = {0}, *words = (__m128i *)panels[p].words[line];
            UNROLLED for (int k = 0; k < 4; k++) {
                int sample = line * depth + k;
                if (k >= depth || sample >= run.samples) break;
                const uint8_t *bytes = run.data + sample * run.sample_stride + p * WIDTH;
                if (p % 4 == 0 && sample + AHEAD < run.samples)
                    __builtin_prefetch(bytes + AHEAD * run.sample_stride);
                z[k] = _mm_min_epu8(_mm_loadu_si128((const __m128i *)bytes), ceiling) ^ flip;
            }
            __m128i low = _mm_unpacklo_epi8(z[0], z[1]), high = _mm_unpackhi_epi8(z[0], z[1]);
            if (depth == 2) {
                ((__m256i *)words)[0] = _mm256_cvtepi8_epi16(low);
                ((__m256i *)words)[1] = _mm256_cvtepi8_epi16(high);
            } else {
                words[0] = _mm_unpacklo_epi16(low, _mm_unpacklo_epi8(z[2], z[3]));
                words[1] = _mm_unpackhi_epi16(low, _mm_unpacklo_epi8(z[2], z[3]));
                words[2] = _mm_unpacklo_epi16(high, _mm_unpackhi_epi8(z[2], z[3]));
                words[3] = _mm_unpackhi_epi16(high, _mm_unpackhi_epi8(z[2], z[3]));
            }
        }
}

/* The panel that begins at feature `first`, with any strides; zeros from feature `end` on. */
AVX2 static void pack_by_feature(Run run, int depth, Panel *panel, int first, int end) {
    union { int8_t narrow[4 * LINES]; int16_t wide[2 * LINES]; int32_t words[LINES]; } z[WIDTH];
    for (int j = 0; j < WIDTH; j++) {
        memset(&z[j], 0, run.lines * sizeof(int32_t));
        if (first + j >= end) continue;
        const uint8_t *bytes = run.data + (first + j) * run.feature_stride;
        for (int i = 0; i < run.samples; i++) { /* stride 1, spelt out, gets vector code */
            uint8_t byte = run.sample_stride == 1 ? bytes[i] : bytes[i * run.sample_stride];
            int8_t value = (int8_t)(Py_MIN(byte, run.ceiling) ^ run.flip);
            if (depth == 2) z[j].wide[i] = value;
            else z[j].narrow[i] = value;
        }
    }
    for (int line = 0; line < run.lines; line++)
        for (int j = 0; j < WIDTH; j++) panel->words[line][j] = z[j].words[line];
}

static int round_up(int count, int unit) { return (count + unit - 1) / unit * unit; }

static void pack(const Kernel *kernel, Run run, Py_ssize_t first, int features, Panel *panels) {
    int whole = run.feature_stride == 1 ? features / WIDTH : 0;
    run.data += first * run.feature_stride;
    pack_by_sample(run, kernel->depth, panels, whole);
    for (int p = 0; p < round_up(features, kernel->width) / WIDTH; p++) {
        if (p >= whole) pack_by_feature(run, kernel->depth, &panels[p], p * WIDTH, features);
        kernel->tally(&panels[p], run.lines);
    }
}

/* ---- The loops round the kernels. */

AVX2 static inline void add_line(double *out, int count, const int32_t *products,
                                 int32_t left_excess, const int32_t *right_excess) {
    int32_t exact[WIDTH];
    for (int j = 0; j < WIDTH; j++) exact[j] = products[j] - left_excess - right_excess[j];
    if (count >= WIDTH) /* a fixed count makes vector code without branches */
        for (int j = 0; j < WIDTH; j++) out[j] += exact[j];
    else
        for (int j = 0; j < count; j++) out[j] += exact[j];
}

/* out[i, j] += left feature i · right feature j, for i < height, j < width and i <= j + lead. */
AVX2 static void add_strip(const Kernel *kernel, int lines, double *out, Py_ssize_t d,
                           const Panel *left, int height, const Panel *right, int width, int lead) {
    _Alignas(64) int32_t products[8][SPAN];
    for (int i = 0; i < height; i += kernel->height)
        for (int j = 0; j < width; j += kernel->width) {
            if (i >= j + kernel->width + lead) continue;
            const Panel *a = &left[i / WIDTH], *b = &right[j / WIDTH];
            int rows = Py_MIN(kernel->height, height - i);
            int columns = Py_MIN(kernel->width, width - j);
            for (int r = 0; r < rows; r++)
                for (int c = 0; c < columns; c += 8) __builtin_prefetch(&out[(i + r) * d + j + c]);
            kernel->multiply(&a->words[0][i % WIDTH], b, lines, products);
            for (int r = 0; r < rows; r++)
                for (int c = 0; c < columns; c += WIDTH)
                    add_line(&out[(i + r) * d + j + c], columns - c, &products[r][c],
                             a->left_excess[i % WIDTH + r], b[c / WIDTH].right_excess);
        }
}

/* The panels of a tile's left side, then those of one strip. */
static Py_ssize_t scratch_bytes(int side) {
    return (round_up(side, SPAN) + STRIP) / WIDTH * sizeof(Panel) + _Alignof(Panel);
}

static void add_square(const Kernel *kernel, double *out, double *sums, const Py_buffer *block,
                       void *scratch, Py_ssize_t top, Py_ssize_t left, int side) {
    Py_ssize_t n = block->shape[0], d = block->shape[1];
    int height = (int)Py_MIN(side, d - top), width = (int)Py_MIN(side, d - left);
    Panel *panels = (Panel *)((char *)scratch + -(uintptr_t)scratch % _Alignof(Panel));
    Panel *strip = panels + round_up(side, SPAN) / WIDTH;
    Run run = {.sample_stride = block->strides[0], .feature_stride = block->strides[1],
               .ceiling = *block->format == '?' ? 1 : 255, .flip = *block->format == 'B' ? 128 : 0};
    for (Py_ssize_t start = 0; start < n; start += run.samples) {
        run.data = (const uint8_t *)block->buf + start * run.sample_stride;
        run.samples = (int)Py_MIN(LINES * kernel->depth, n - start);
        run.lines = round_up(run.samples, 2 * kernel->depth) / kernel->depth;
        pack(kernel, run, top, height, panels);
        for (int i = 0; top == left && i < height; i++)
            sums[top + i] += panels[i / WIDTH].sums[i % WIDTH];
        for (int j = 0; j < width; j += STRIP) {
            int features = Py_MIN(STRIP, width - j);
            if (top != left) pack(kernel, run, left + j, features, strip);
            add_strip(kernel, run.lines, out + top * d + left + j, d, panels, height,
                      top == left ? panels + j / WIDTH : strip, features, top == left ? j : height);
        }
    }
}

/* ---- The module; _bytes.pyi describes it. */

static int is_array(const Py_buffer *view, int ndim, const char *formats) {
    return view->ndim == ndim && strlen(view->format) == 1 && strchr(formats, *view->format);
}

static PyObject *add_tile(PyObject *module, PyObject *args) {
    const char *name;
    PyObject *arrays[4], *result = NULL;
    Py_ssize_t top, left;
    short side;
    if (!PyArg_ParseTuple(args, "sOOOOnnh", &name, &arrays[0], &arrays[1], &arrays[2], &arrays[3],
                          &top, &left, &side))
        return NULL;
    const Kernel *kernel = NULL;
    for (int k = 2 - usable(); k < 2; k++)
        if (strcmp(name, KERNELS[k].name) == 0) kernel = &KERNELS[k];
    if (!kernel) return PyErr_Format(PyExc_ValueError, "no kernel %s runs here", name);

    Py_buffer views[4], *out = views, *sums = views + 1, *block = views + 2, *scratch = views + 3;
    int held = 0, written = PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT;
    for (; held < 4; held++)
        if (PyObject_GetBuffer(arrays[held], &views[held], held == 2 ? PyBUF_RECORDS_RO : written))
            goto release;
    Py_ssize_t d = is_array(block, 2, "Bb?") && block->strides ? block->shape[1] : -1;
    if (!is_array(out, 2, "d") || out->shape[0] != d || out->shape[1] != d ||
        !is_array(sums, 1, "d") || sums->shape[0] != d)
        PyErr_SetString(PyExc_ValueError, "expected float64 (d, d) and (d,), and 8-bit (n, d)");
    else if (top < 0 || top > left || left >= d || side < 1 || scratch->len < scratch_bytes(side))
        PyErr_SetString(PyExc_ValueError, "the tile must fit the upper triangle and the scratch");
    else {
        Py_BEGIN_ALLOW_THREADS
        add_square(kernel, out->buf, sums->buf, block, scratch->buf, top, left, side);
        Py_END_ALLOW_THREADS
        result = Py_NewRef(Py_None);
    }
release:
    while (held) PyBuffer_Release(&views[--held]);
    return result;
}

static PyObject *scratch_size(PyObject *module, PyObject *args) {
    short side;
    return PyArg_ParseTuple(args, "h", &side) ? PyLong_FromSsize_t(scratch_bytes(side)) : NULL;
}

static PyObject *kernels(PyObject *module, PyObject *args) {
    PyObject *names = Py_BuildValue("ss", KERNELS[0].name, KERNELS[1].name);
    PyObject *result = names ? PyTuple_GetSlice(names, 2 - usable(), 2) : NULL;
    Py_XDECREF(names);
    return result;
}

static PyMethodDef methods[] = {
    {"add_tile", add_tile, METH_VARARGS, NULL},
    {"scratch_size", scratch_size, METH_VARARGS, NULL},
    {"kernels", kernels, METH_NOARGS, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_bytes", .m_methods = methods};

PyMODINIT_FUNC PyInit__bytes(void) { return PyModuleDef_Init(&definition); }
