/* The module, which ../_integer.pyi describes. It checks every array, and then releases the GIL. */
#include "../../../extension.h"
#include <string.h>

#include "panels.h"

static const Variant *const VARIANTS[] = {
    &AMX_BYTES,  &AMX_WORDS,    &VNNI_BYTES, &VNNI_MIXED,
    &VNNI_WORDS, &AVX512_WORDS, &AVX2_WORDS, NULL};

enum { HEADER = sizeof(Run) / sizeof(Line), WRITTEN = PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS };

/* The buffers that one call holds. */
typedef struct {
    Py_buffer views[5];
    int held;
} Buffers;

static PyObject *release(Buffers *buffers) {
    while (buffers->held) PyBuffer_Release(&buffers->views[--buffers->held]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static bool require(bool condition, const char *message) {
    if (!condition) PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

/* Without "<", which is this processor's order, or "=", NumPy's mark for what is not aligned. */
static const char *format_of(const Py_buffer *view) {
    return view->format + (*view->format == '<' || *view->format == '=');
}

static const Py_buffer *get_array(Buffers *buffers, PyObject *array, int flags, int ndim,
                                  const char *formats) {
    Py_buffer *view = &buffers->views[buffers->held];
    if (PyObject_GetBuffer(array, view, flags | PyBUF_RECORDS_RO)) return NULL;
    buffers->held++;
    /* Only an array that is copied from may be marked so. */
    const char *format = flags == 0 ? format_of(view) : view->format;
    bool fits = view->ndim == ndim && strlen(format) == 1 && strchr(formats, *format);
    return require(fits, "an array has the wrong type or number of axes") ? view : NULL;
}

static bool get_matrix(Buffers *buffers, PyObject *array, int flags, const char *formats,
                       Matrix *matrix) {
    const Py_buffer *view = get_array(buffers, array, flags, 2, formats);
    if (!view) return false;
    *matrix = (Matrix){view->buf, view->shape[0], view->shape[1], view->strides[0],
                       view->strides[1], (int)view->itemsize, *format_of(view)};
    return true;
}

static bool get_variant(const char *name, int depth, Packed *packed) {
    for (const Variant *const *each = VARIANTS; (packed->variant = *each); each++)
        if (strcmp((*each)->name, name) == 0 && (*each)->depth == depth && (*each)->runs_here())
            break;
    return require(packed->variant, "no such variant runs here");
}

static bool is_granted(const Variant *variant) { return !variant->request || variant->request(); }

/* `packed` has its variant already. It must have the panels for so many features. */
static bool get_packed(Buffers *buffers, PyObject *array, int flags, ptrdiff_t features,
                       Packed *packed) {
    const Py_buffer *view = get_array(buffers, array, flags, 4, sizeof(long) == 4 ? "il" : "i");
    if (!view) return false;
    const Py_ssize_t *shape = view->shape, *strides = view->strides, line = sizeof(Line);
    Py_ssize_t room = (shape[2] - HEADER) * packed->variant->depth;
    *packed = (Packed){packed->variant, view->buf, shape[0], shape[1], strides[0],
                       (int)(shape[2] - HEADER)};
    return require(shape[0] == (features + WIDTH - 1) / WIDTH && shape[3] == WIDTH && room > 0 &&
                       room <= LONGEST && room % GROUP == 0,
                   "the packed array has the wrong shape") &&
           require((uintptr_t)view->buf % line == 0 && strides[0] % line == 0 &&
                       strides[1] == shape[2] * line && strides[2] == line && strides[3] == 4,
                   "the packed array must lie in whole cache lines");
}

static bool get_rounding(Buffers *buffers, PyObject *tuple, ptrdiff_t width, Rounding *rounding) {
    PyObject *steps;
    unsigned long long seed;
    if (!PyArg_ParseTuple(tuple, "KOn", &seed, &steps, &rounding->row) ||
        !get_matrix(buffers, steps, WRITTEN, "f", &rounding->steps))
        return false;
    rounding->seed = seed;
    return require(rounding->steps.columns == width && 0 <= rounding->row &&
                       rounding->row < rounding->steps.rows,
                   "the table of steps has the wrong shape");
}

static PyObject *pack_function(PyObject *module, PyObject *args) {
    const char *name;
    int depth;
    PyObject *arrays[4], *tuple;
    if (!PyArg_ParseTuple(args, "(si)OOOOO", &name, &depth, &arrays[0], &arrays[1], &arrays[2],
                          &arrays[3], &tuple))
        return NULL;
    bool floats = tuple != Py_None;
    const char *formats = floats ? "feH" : depth == 2 ? "?BbHh" : "?Bb";
    Buffers buffers = {0};
    Packed packed;
    Matrix block, tallies;
    Rounding rounding;
    const Py_buffer *origin;
    if (!get_variant(name, depth, &packed) ||
        !get_matrix(&buffers, arrays[1], 0, formats, &block) ||
        !get_packed(&buffers, arrays[0], PyBUF_WRITABLE, block.columns, &packed) ||
        !(origin = get_array(&buffers, arrays[2], PyBUF_C_CONTIGUOUS, 1, "d")) ||
        !get_matrix(&buffers, arrays[3], WRITTEN, "d", &tallies) ||
        (floats && !get_rounding(&buffers, tuple, packed.panels * WIDTH, &rounding)))
        return release(&buffers);
    ptrdiff_t room = packed.lines * depth, width = packed.panels * WIDTH;
    if (!require(packed.runs == (block.rows + room - 1) / room && origin->shape[0] == width &&
                     tallies.columns == width && (floats ? tallies.rows == 2 : tallies.rows <= 4),
                 "the arrays' shapes do not agree"))
        return release(&buffers);
    char *memory = PyMem_Malloc(room * SCRATCH + sizeof(Line));
    if (memory) {
        char *scratch = memory + -(uintptr_t)memory % sizeof(Line);
        Py_BEGIN_ALLOW_THREADS
        pack(&packed, &block, origin->buf, &tallies, floats ? &rounding : NULL, scratch);
        Py_END_ALLOW_THREADS
        PyMem_Free(memory);
    } else
        PyErr_NoMemory();
    return release(&buffers);
}

static PyObject *multiply_function(PyObject *module, PyObject *args) {
    const char *name;
    int depth, upper, scaled;
    PyObject *arrays[3];
    if (!PyArg_ParseTuple(args, "(si)OOOpp", &name, &depth, &arrays[0], &arrays[1], &arrays[2],
                          &upper, &scaled))
        return NULL;
    Buffers buffers = {0};
    Packed left, right;
    Matrix out;
    if (get_variant(name, depth, &left) && get_variant(name, depth, &right) &&
        get_matrix(&buffers, arrays[0], PyBUF_WRITABLE, "d", &out) &&
        get_packed(&buffers, arrays[1], 0, out.rows, &left) &&
        get_packed(&buffers, arrays[2], 0, out.columns, &right) &&
        require(out.column_stride == sizeof(double), "the result's rows must be contiguous") &&
        require(left.runs == right.runs && left.lines == right.lines, "the runs do not agree") &&
        require(is_granted(left.variant), "the system refuses this variant")) {
        Py_BEGIN_ALLOW_THREADS
        multiply(&out, &left, &right, upper, scaled);
        Py_END_ALLOW_THREADS
    }
    return release(&buffers);
}

static PyObject *variants_function(PyObject *module, PyObject *args) {
    PyObject *found = PyList_New(0);
    for (const Variant *const *each = VARIANTS; found && *each; each++) {
        if (!(*each)->runs_here()) continue;
        PyObject *pair = Py_BuildValue("si", (*each)->name, (*each)->depth);
        if (!pair || PyList_Append(found, pair)) Py_CLEAR(found);
        Py_XDECREF(pair);
    }
    return found;
}

static PyObject *request_function(PyObject *module, PyObject *args) {
    const char *name;
    int depth;
    Packed packed;
    if (!PyArg_ParseTuple(args, "(si)", &name, &depth) || !get_variant(name, depth, &packed))
        return NULL;
    return PyBool_FromLong(is_granted(packed.variant));
}

static PyMethodDef methods[] = {
    {"variants", variants_function, METH_NOARGS, NULL},
    {"request", request_function, METH_VARARGS, NULL},
    {"pack", pack_function, METH_VARARGS, NULL},
    {"multiply", multiply_function, METH_VARARGS, NULL},
    {0},
};

MODULE(_integer, methods)
