/* Sums of products of the features of a CSR matrix. sparse.py is the only caller.
 *
 * Sample by sample, the products would land all over the d × d sums. So the entries are first
 * sorted by feature. All the products of one feature then go to one row of the sums, which stays
 * in the L1 cache.
 */
#include "../../extension.h"
#include <stdint.h>
#include <string.h>

#ifdef __GNUC__
#define PREFETCH(address) __builtin_prefetch(address)
#else
#define PREFETCH(address)
#endif

enum {
    AHEAD = 4, /* how many tails before its turn a tail is fetched from memory */
    LANES = 4, /* products in one turn of the inner loop */
};

typedef struct {
    const double *values;
    const int32_t *columns;
    const int32_t *offsets; /* (n + 1,) where each sample's entries start */
    Py_ssize_t n, d, entries;
} Block;

/* An entry, and those that follow it in its sample: the factors of its products. */
typedef struct {
    int32_t first, end;
} Tail;

static int is_valid(Block block) {
    int valid = block.offsets[0] == 0 && block.offsets[block.n] == block.entries;
    for (Py_ssize_t sample = 0; sample < block.n; sample++)
        valid &= block.offsets[sample] <= block.offsets[sample + 1];
    for (Py_ssize_t entry = 0; entry < block.entries; entry++)
        valid &= (uint32_t)block.columns[entry] < (uint32_t)block.d;
    return valid;
}

/* A counting sort. `ends` starts as zeros, and is left with the end of each feature's tails. */
static void sort_by_feature(Block block, Tail *tails, int32_t *ends) {
    for (Py_ssize_t entry = 0; entry < block.entries; entry++) ends[block.columns[entry]]++;
    for (int32_t feature = 0, start = 0; feature < block.d; feature++) {
        int32_t count = ends[feature];
        ends[feature] = start;
        start += count;
    }
    for (Py_ssize_t sample = 0; sample < block.n; sample++) {
        int32_t end = block.offsets[sample + 1];
        for (int32_t entry = block.offsets[sample]; entry < end; entry++)
            tails[ends[block.columns[entry]]++] = (Tail){entry, end};
    }
}

static inline void add_tail(double *row, Block block, Tail tail) {
    const double *values = block.values + tail.first, factor = values[0];
    const int32_t *columns = block.columns + tail.first;
    Py_ssize_t at = 0, length = tail.end - tail.first;
    for (; at + LANES <= length; at += LANES) { /* no column repeats, so all loads may go first */
        double sums[LANES];
        for (int i = 0; i < LANES; i++) sums[i] = row[columns[at + i]] + factor * values[at + i];
        for (int i = 0; i < LANES; i++) row[columns[at + i]] = sums[i];
    }
    for (; at < length; at++) row[columns[at]] += factor * values[at];
}

static inline void prefetch_tail(Block block, Tail tail) {
    PREFETCH(block.values + tail.first);
    PREFETCH(block.columns + tail.first);
}

static void add_rows(double *out, Block block, const Tail *tails, const int32_t *ends,
                     Py_ssize_t first, Py_ssize_t step) {
    for (Py_ssize_t feature = first; feature < block.d; feature += step)
        for (Py_ssize_t at = feature ? ends[feature - 1] : 0; at < ends[feature]; at++) {
            if (at + AHEAD < block.entries) prefetch_tail(block, tails[at + AHEAD]);
            add_tail(out + feature * block.d, block, tails[at]);
        }
}

/* ---- The module; _sparse.pyi describes it. */

static PyObject *refuse(void) {
    PyErr_SetString(PyExc_ValueError, "expected float64 (d, d) and a valid CSR (n, d)");
    return NULL;
}

static PyObject *add_block(double *out, Block block, Py_ssize_t first, Py_ssize_t step) {
    Tail *tails = PyMem_New(Tail, block.entries);
    int32_t *ends = PyMem_Calloc(block.d, sizeof *ends);
    int allocated = tails && ends, valid;
    Py_BEGIN_ALLOW_THREADS
    valid = is_valid(block);
    if (allocated && valid) {
        sort_by_feature(block, tails, ends);
        add_rows(out, block, tails, ends, first, step);
    }
    Py_END_ALLOW_THREADS
    PyMem_Free(tails);
    PyMem_Free(ends);
    return !allocated ? PyErr_NoMemory() : !valid ? refuse() : Py_NewRef(Py_None);
}

static int is_array(const Py_buffer *view, int ndim, const char *formats, int itemsize) {
    const char *format = view->format + (*view->format == (PY_LITTLE_ENDIAN ? '<' : '>'));
    return view->ndim == ndim && view->itemsize == itemsize && strlen(format) == 1 &&
           strchr(formats, *format);
}

static PyObject *add_products(PyObject *module, PyObject *args) {
    PyObject *arrays[4], *result = NULL;
    Py_ssize_t first, step;
    if (!PyArg_ParseTuple(args, "OOOOnn", &arrays[0], &arrays[1], &arrays[2], &arrays[3], &first,
                          &step))
        return NULL;
    Py_buffer views[4], *out = views, *values = views + 1, *columns = views + 2;
    Py_buffer *offsets = views + 3;
    int held = 0, flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT;
    for (; held < 4; held++)
        if (PyObject_GetBuffer(arrays[held], &views[held], flags | (held ? 0 : PyBUF_WRITABLE)))
            goto release;
    if (is_array(out, 2, "d", 8) && out->shape[0] == out->shape[1] && is_array(values, 1, "d", 8) &&
        is_array(columns, 1, "il", 4) && columns->shape[0] == values->shape[0] &&
        is_array(offsets, 1, "il", 4) && offsets->shape[0] && 0 <= first && first < step) {
        Block block = {values->buf,           columns->buf,  offsets->buf,
                       offsets->shape[0] - 1, out->shape[0], values->shape[0]};
        result = add_block(out->buf, block, first, step);
    } else {
        result = refuse();
    }
release:
    while (held) PyBuffer_Release(&views[--held]);
    return result;
}

static PyMethodDef methods[] = {{"add_products", add_products, METH_VARARGS, NULL}, {0}};

MODULE(_sparse, methods)
