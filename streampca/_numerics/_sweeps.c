/* Loops that do in one sweep over a block what takes NumPy several. _sweeps.pyi describes them, and
 * sweeps.py is the only caller. They are plain C, which the compiler turns into vector code. */
#include "../extension.h"
#include <stdint.h>
#include <string.h>

/* Where the loader can choose, each loop is also built for AVX2. The bits are the same. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define SWEEP __attribute__((target_clones("avx2", "default"))) static void
#else
#define SWEEP static void
#endif

enum { PART = 4096 }; /* values that are shifted at a time, and then summed from the cache */

/* A matrix whose rows are contiguous. */
typedef struct {
    char *data;
    Py_ssize_t rows, columns, stride;
    char format; /* as in Python's struct module */
} Rows;

static inline void *row_of(Rows matrix, Py_ssize_t i) { return matrix.data + i * matrix.stride; }

/* ---- Shifting. */

/* Converts the bits of a float16. One that is subnormal is given the least exponent, and the
 * leading 1 that this implies is subtracted again. */
static inline float from_half(uint16_t half) {
    uint32_t bits = (uint32_t)(half & 0x7FFF) << 13, exponent = half & 0x7C00;
    uint32_t is_tiny = -(uint32_t)(exponent == 0), is_special = -(uint32_t)(exponent == 0x7C00);
    bits += (112u << 23) + (is_tiny & 1u << 23) + (is_special & 112u << 23);
    uint32_t excess = is_tiny & 113u << 23, sign = (uint32_t)(half & 0x8000) << 16;
    bits |= sign, excess |= sign;
    float value, implied;
    memcpy(&value, &bits, sizeof value), memcpy(&implied, &excess, sizeof implied);
    return value - implied;
}

typedef void Shift(Rows block, const void *origin, Rows out);

/* C subtracts in the wider of the two types, as NumPy does. */
#define SHIFT(name, From, To, convert)                     \
    SWEEP name(Rows block, const void *origin, Rows out) { \
        for (Py_ssize_t i = 0; i < block.rows; i++) {      \
            const From *x = row_of(block, i);              \
            const To *c = origin;                          \
            To *z = row_of(out, i);                        \
            for (Py_ssize_t j = 0; j < block.columns; j++) \
                z[j] = (To)(convert(x[j]) - c[j]);         \
        }                                                  \
    }
#define SHIFTS(format, From, convert)          \
    SHIFT(format##_to_f, From, float, convert) \
    SHIFT(format##_to_d, From, double, convert)

SHIFTS(B, uint8_t, )
SHIFTS(b, int8_t, )
SHIFTS(H, uint16_t, )
SHIFTS(h, int16_t, )
SHIFTS(e, uint16_t, from_half)
SHIFTS(f, float, )
SHIFTS(d, double, )

static const char SHIFTED[] = "BbHhefd";
static Shift *const SHIFTS_TO[2][sizeof SHIFTED - 1] = {
    {B_to_f, b_to_f, H_to_f, h_to_f, e_to_f, f_to_f, d_to_f},
    {B_to_d, b_to_d, H_to_d, h_to_d, e_to_d, f_to_d, d_to_d},
};

/* Adds up each column and its squares. Four rows are added at a time, so that the totals are loaded
 * and stored a quarter as often. */
#define SUM(name, Type)                                                   \
    SWEEP name(Rows z, double *restrict sums, double *restrict squares) { \
        Py_ssize_t i = 0;                                                 \
        for (; i + 4 <= z.rows; i += 4) {                                 \
            const Type *z0 = row_of(z, i), *z1 = row_of(z, i + 1);        \
            const Type *z2 = row_of(z, i + 2), *z3 = row_of(z, i + 3);    \
            for (Py_ssize_t j = 0; j < z.columns; j++) {                  \
                double a = z0[j], b = z1[j], c = z2[j], d = z3[j];        \
                sums[j] += (a + b) + (c + d);                             \
                squares[j] += (a * a + b * b) + (c * c + d * d);          \
            }                                                             \
        }                                                                 \
        for (; i < z.rows; i++)                                           \
            for (Py_ssize_t j = 0; j < z.columns; j++) {                  \
                double a = ((const Type *)row_of(z, i))[j];               \
                sums[j] += a, squares[j] += a * a;                        \
            }                                                             \
    }

SUM(sum_f, float)
SUM(sum_d, double)

static Rows part_of(Rows matrix, Py_ssize_t top, Py_ssize_t most) {
    matrix.data = row_of(matrix, top);
    matrix.rows = Py_MIN(most, matrix.rows - top);
    return matrix;
}

static void shift(Rows block, const void *origin, Rows out, const Rows *totals) {
    int is_double = out.format == 'd';
    Shift *move = SHIFTS_TO[is_double][strchr(SHIFTED, block.format) - SHIFTED];
    Py_ssize_t height = 4 * (PART / (4 * block.columns + 1) + 1);
    for (Py_ssize_t top = 0; top < block.rows; top += height) {
        Rows z = part_of(out, top, height);
        move(part_of(block, top, height), origin, z);
        if (totals) (is_double ? sum_d : sum_f)(z, row_of(*totals, 0), row_of(*totals, 1));
    }
}

/* ---- Rounding. */

typedef void Round(Rows values, Rows out);

/* Adding `big` leaves no digits after the point, and so rounds a value into the low bits of the
 * sum. The bits are clipped as integers, since compilers do not vectorise comparisons of floats. */
#define ROUND(name, From, Bits, big, To, least, most)                    \
    SWEEP name(Rows values, Rows out) {                                  \
        const union { From value; Bits bits; } zero = {big};             \
        const Bits low = zero.bits + least, high = zero.bits + most;     \
        for (Py_ssize_t i = 0; i < values.rows; i++) {                   \
            const From *x = row_of(values, i);                           \
            To *whole = row_of(out, i);                                  \
            for (Py_ssize_t j = 0; j < values.columns; j++) {            \
                union { From value; Bits bits; } sum = {x[j] + big};     \
                Bits raised = Py_MAX(sum.bits, low);                     \
                whole[j] = (To)(Py_MIN(raised, high) - zero.bits);       \
            }                                                            \
        }                                                                \
    }
#define ROUNDS(format, To, least, most)                              \
    ROUND(f_to_##format, float, int32_t, 0x1.8p23f, To, least, most) \
    ROUND(d_to_##format, double, int64_t, 0x1.8p52, To, least, most)

ROUNDS(B, uint8_t, 0, UINT8_MAX)
ROUNDS(b, int8_t, INT8_MIN, INT8_MAX)
ROUNDS(H, uint16_t, 0, UINT16_MAX)
ROUNDS(h, int16_t, INT16_MIN, INT16_MAX)

static const char ROUNDED[] = "BbHh";
static Round *const ROUNDS_FROM[2][sizeof ROUNDED - 1] = {
    {f_to_B, f_to_b, f_to_H, f_to_h},
    {d_to_B, d_to_b, d_to_H, d_to_h},
};

/* ---- The module. Each function returns False if it has no loop for its arrays. */

typedef struct {
    Py_buffer views[4];
    int held;
} Buffers;

/* NumPy gives a format of one letter only to an array that is aligned and in native byte order. */
static int get_rows(Buffers *buffers, PyObject *array, int flags, const char *formats, Rows *rows) {
    Py_buffer *view = &buffers->views[buffers->held];
    if (PyObject_GetBuffer(array, view, flags | PyBUF_RECORDS_RO)) return 0;
    buffers->held++;
    if (view->ndim != 2 || strlen(view->format) != 1 || !strchr(formats, *view->format)) return 0;
    *rows = (Rows){view->buf, view->shape[0], view->shape[1], view->strides[0], *view->format};
    return view->strides[1] == view->itemsize;
}

static int has_shape(Rows matrix, Py_ssize_t rows, Py_ssize_t columns) {
    return matrix.rows == rows && matrix.columns == columns;
}

static PyObject *release(Buffers *buffers, int done) {
    while (buffers->held) PyBuffer_Release(&buffers->views[--buffers->held]);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(done);
}

static PyObject *shift_function(PyObject *module, PyObject *args) {
    PyObject *arrays[4];
    if (!PyArg_ParseTuple(args, "OOOO", &arrays[0], &arrays[1], &arrays[2], &arrays[3]))
        return NULL;
    Buffers buffers = {0};
    Rows block, origin, out, totals;
    int sums = arrays[3] != Py_None;
    int suits = get_rows(&buffers, arrays[0], 0, SHIFTED, &block) &&
                get_rows(&buffers, arrays[1], 0, "fd", &origin) &&
                get_rows(&buffers, arrays[2], PyBUF_WRITABLE, "fd", &out) &&
                origin.format == out.format && has_shape(origin, 1, block.columns) &&
                has_shape(out, block.rows, block.columns) &&
                (!sums || (get_rows(&buffers, arrays[3], PyBUF_WRITABLE, "d", &totals) &&
                           has_shape(totals, 2, block.columns)));
    if (suits) {
        Py_BEGIN_ALLOW_THREADS
        shift(block, origin.data, out, sums ? &totals : NULL);
        Py_END_ALLOW_THREADS
    }
    return release(&buffers, suits);
}

static PyObject *round_function(PyObject *module, PyObject *args) {
    PyObject *arrays[2];
    if (!PyArg_ParseTuple(args, "OO", &arrays[0], &arrays[1])) return NULL;
    Buffers buffers = {0};
    Rows values, out;
    int suits = get_rows(&buffers, arrays[0], 0, "fd", &values) &&
                get_rows(&buffers, arrays[1], PyBUF_WRITABLE, ROUNDED, &out) &&
                has_shape(out, values.rows, values.columns);
    if (suits) {
        Py_BEGIN_ALLOW_THREADS
        ROUNDS_FROM[values.format == 'd'][strchr(ROUNDED, out.format) - ROUNDED](values, out);
        Py_END_ALLOW_THREADS
    }
    return release(&buffers, suits);
}

static PyMethodDef methods[] = {
    {"shift", shift_function, METH_VARARGS, NULL},
    {"round_into", round_function, METH_VARARGS, NULL},
    {0},
};

MODULE(_sweeps, methods)
