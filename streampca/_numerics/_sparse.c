/* Sums of products of the features of a CSR matrix. sparse_products.py is the only caller. */
#include <Python.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    const double *values;
    const void *columns; /* int64 if `wide`, else int32 */
    const int64_t *ends; /* of each sample's entries */
    int64_t *next;       /* each sample's first entry that has not yet been a left factor */
    Py_ssize_t n, d, entries;
} Block;

static inline uint64_t column(Block block, int64_t entry, int wide) {
    return wide ? ((const int64_t *)block.columns)[entry] : ((const int32_t *)block.columns)[entry];
}

/* Add to rows top to bottom of `out`, which stay in cache while all the samples go by.
 * Returns 0 at an index that is out of bounds. */
static inline int add_rows(double *out, Block block, uint64_t top, uint64_t bottom, int wide) {
    for (Py_ssize_t sample = 0; sample < block.n; sample++) {
        int64_t a = block.next[sample], end = block.ends[sample];
        if (a < 0 || end > block.entries) return 0;
        for (; a < end; a++) {
            uint64_t i = column(block, a, wide);
            if (i >= (uint64_t)block.d) return 0;
            if (i >= bottom) break;
            if (i < top) continue; /* another thread's */
            double *row = out + i * block.d, value = block.values[a];
            for (int64_t b = a; b < end; b++) {
                uint64_t j = column(block, b, wide);
                if (j >= (uint64_t)block.d) return 0;
                row[j] += value * block.values[b];
            }
        }
        block.next[sample] = a;
    }
    return 1;
}

/* ---- The module; _sparse.pyi describes it. */

static int is_array(const Py_buffer *view, int ndim, const char *formats) {
    return view->ndim == ndim && strlen(view->format) == 1 && strchr(formats, *view->format);
}

static PyObject *add_band(PyObject *module, PyObject *args) {
    PyObject *arrays[5], *result = NULL;
    Py_ssize_t top, bottom;
    if (!PyArg_ParseTuple(args, "OOOOOnn", &arrays[0], &arrays[1], &arrays[2], &arrays[3],
                          &arrays[4], &top, &bottom))
        return NULL;
    Py_buffer views[5], *out = views, *next = views + 1;
    Py_buffer *ends = views + 2, *columns = views + 3, *values = views + 4;
    int held = 0, valid, flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT;
    for (; held < 5; held++)
        if (PyObject_GetBuffer(arrays[held], &views[held], flags | (held < 2 ? PyBUF_WRITABLE : 0)))
            goto release;
    valid = is_array(out, 2, "d") && out->shape[0] == out->shape[1] && is_array(values, 1, "d") &&
            is_array(columns, 1, "ilq") && columns->shape[0] == values->shape[0] &&
            is_array(next, 1, "lq") && next->itemsize == 8 &&
            is_array(ends, 1, "lq") && ends->itemsize == 8 && ends->len == next->len;
    if (valid) {
        Block block = {values->buf,    columns->buf,  ends->buf,       next->buf,
                       next->shape[0], out->shape[0], values->shape[0]};
        Py_BEGIN_ALLOW_THREADS /* two calls, so that each is compiled for its type of index */
        valid = columns->itemsize == 8 ? add_rows(out->buf, block, top, bottom, 1)
                                       : add_rows(out->buf, block, top, bottom, 0);
        Py_END_ALLOW_THREADS
    }
    if (valid) result = Py_NewRef(Py_None);
    else PyErr_SetString(PyExc_ValueError, "expected float64 (d, d) and a valid CSR (n, d)");
release:
    while (held) PyBuffer_Release(&views[--held]);
    return result;
}

static PyMethodDef methods[] = {{"add_band", add_band, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_sparse", .m_methods = methods};

PyMODINIT_FUNC PyInit__sparse(void) { return PyModuleDef_Init(&definition); }
