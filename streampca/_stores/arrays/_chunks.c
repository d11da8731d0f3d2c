/* Decoding chunks and moving them into a block, many at a time and without the GIL.
 *
 * The chunks come from files that may be damaged, so every offset and length is checked here.
 * _chunks.pyi describes the functions.
 */
#include "../../extension.h"

#include "decoders.h"

enum {
    MOST_AXES = 64, /* as in NumPy */
    GROUP = 16,     /* chunks that are moved side by side */
    BAND = 16,      /* rows of one chunk that are moved before the next chunk has its turn */
};

/* ---- Moving chunks into a block */

typedef struct {
    Size count, from, to; /* the number of steps, and a step's bytes in the chunk and the block */
} Loop;

/* The part of one chunk that lies in the block, as nested loops over runs of contiguous bytes. */
typedef struct {
    const byte *from;
    byte *to;
    Size run;
    int depth;
    Loop loops[MOST_AXES]; /* from the innermost to the outermost */
} Overlap;

/* Describe the overlap of a block with a chunk whose first value has the index `corner` in that
 * block. Return 0 if there is none. */
static int find_overlap(Overlap *it, const byte *chunk, const int64_t *corner, const int64_t *sides,
                        const Py_buffer *block) {
    Size stride = block->itemsize;
    it->from = chunk, it->to = block->buf, it->run = stride, it->depth = 0;
    for (int axis = block->ndim - 1; axis >= 0; stride *= sides[axis--]) {
        if (corner[axis] >= block->shape[axis] || corner[axis] <= -sides[axis]) return 0;
        Size start = corner[axis] > 0 ? corner[axis] : 0, skipped = start - corner[axis];
        Size count = least(sides[axis] - skipped, block->shape[axis] - start);
        Loop loop = {count, stride, block->strides[axis]};
        it->from += skipped * loop.from, it->to += start * loop.to;
        if (!it->depth && loop.from == it->run && loop.to == it->run) it->run *= count;
        else if (count != 1) it->loops[it->depth++] = loop;
    }
    if (!it->depth) it->loops[it->depth++] = (Loop){1, 0, 0};
    return 1;
}

static inline void copy_runs(byte *to, const byte *from, Loop rows, Size run) {
    for (Size row = 0; row < rows.count; row++)
        memcpy(to + row * rows.to, from + row * rows.from, run);
}

/* Copy some rows, which are steps of the outermost loop, at each step of the `depth` inner ones. */
static void copy_band(const Overlap *it, byte *to, const byte *from, Loop rows, int depth) {
    if (depth) {
        Loop loop = it->loops[depth - 1];
        for (Size at = 0; at < loop.count; at++)
            copy_band(it, to + at * loop.to, from + at * loop.from, rows, depth - 1);
        return;
    }
    switch (it->run) { /* a copy of a known size is one instruction */
    case 1: copy_runs(to, from, rows, 1); break;
    case 2: copy_runs(to, from, rows, 2); break;
    case 4: copy_runs(to, from, rows, 4); break;
    case 8: copy_runs(to, from, rows, 8); break;
    case 16: copy_runs(to, from, rows, 16); break;
    default: copy_runs(to, from, rows, it->run);
    }
}

/* Neighbouring chunks share the block's cache lines if their runs are short. So they take turns,
 * a band at a time, and each line is fetched once for all of them. */
static void copy_group(const Overlap *group, int count) {
    for (Size first = 0, more = 1; more; first += BAND) {
        more = 0;
        for (const Overlap *it = group; it < group + count; it++) {
            Loop rows = it->loops[it->depth - 1];
            if (first >= rows.count) continue;
            more |= first + BAND < rows.count;
            rows.count = least(BAND, rows.count - first);
            copy_band(it, it->to + first * rows.to, it->from + first * rows.from, rows,
                      it->depth - 1);
        }
    }
}

/* ---- The module */

/* Return how many rows of `width` int64 a buffer holds, or -1 if it holds something else. */
static Size rows_of(const Py_buffer *view, Size width) {
    int fits = width > 0 && view->len % (8 * width) == 0 && (uintptr_t)view->buf % 8 == 0;
    return fits ? view->len / (8 * width) : -1;
}

static int lies_in(const Py_buffer *view, int64_t start, int64_t size) {
    return 0 <= start && 0 <= size && start <= view->len && size <= view->len - start;
}

static PyObject *refuse(void) {
    PyErr_SetString(PyExc_ValueError, "the chunks do not fit their buffers");
    return NULL;
}

static PyObject *decode_all(Decoder *decoder, const Py_buffer *data, const Py_buffer *starts,
                            const Py_buffer *sizes, const Py_buffer *out,
                            const Settings *settings) {
    Size count = rows_of(starts, 1), done = 0;
    if (!decoder || count < 1 || rows_of(sizes, 1) != count || out->len % count) return refuse();
    Size room = out->len / count;
    Py_BEGIN_ALLOW_THREADS
    for (; done < count; done++) {
        int64_t start = ((int64_t *)starts->buf)[done], size = ((int64_t *)sizes->buf)[done];
        if (!lies_in(data, start, size)) break;
        byte *from = (byte *)data->buf + start, *to = (byte *)out->buf + done * room;
        if (!decoder((Bytes){from, from + size}, (Bytes){to, to + room}, settings)) break;
    }
    Py_END_ALLOW_THREADS
    return PyLong_FromSsize_t(done);
}

static PyObject *decode(PyObject *module, PyObject *args) {
    const char *name;
    Py_buffer views[4];
    int itemsize;
    unsigned long long allocate, decompress, release;
    if (!PyArg_ParseTuple(args, "sy*y*y*w*i(KKK)", &name, views, views + 1, views + 2, views + 3,
                          &itemsize, &allocate, &decompress, &release))
        return NULL;
    void *context = allocate ? ((void *(*)(void))(uintptr_t)allocate)() : NULL;
    Settings settings = {itemsize, (uintptr_t)decompress, context};
    Decoder *decoder = itemsize > 0 ? decoder_named(name, &settings) : NULL;
    PyObject *done = allocate && !context
                         ? PyErr_NoMemory()
                         : decode_all(decoder, views, views + 1, views + 2, views + 3, &settings);
    if (context) ((void (*)(void *))(uintptr_t)release)(context);
    for (int at = 0; at < 4; at++) PyBuffer_Release(views + at);
    return done;
}

/* Return the bytes of a chunk with these sides, or -1 unless that is from 1 to `most`. */
static Size chunk_size(const int64_t *sides, const Py_buffer *block, Size most) {
    Size size = block->itemsize;
    for (int axis = 0; axis < block->ndim; size *= sides[axis++])
        if (size < 1 || sides[axis] < 1 || sides[axis] > most / size) return -1;
    return size;
}

static PyObject *move_all(const Py_buffer *data, const Py_buffer *starts, const Py_buffer *corners,
                          const Py_buffer *sides, const Py_buffer *block) {
    Size count = rows_of(starts, 1), done = 0;
    if (block->ndim > MOST_AXES || rows_of(sides, block->ndim) != 1 || count < 0 ||
        rows_of(corners, block->ndim) != count)
        return refuse();
    Size size = chunk_size(sides->buf, block, data->len);
    Overlap *group = PyMem_New(Overlap, GROUP);
    if (!group) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    for (int waiting = 0; done < count && block->len; done++) {
        int64_t start = ((int64_t *)starts->buf)[done];
        if (!lies_in(data, start, size)) break;
        const int64_t *corner = (int64_t *)corners->buf + done * block->ndim;
        const byte *chunk = (byte *)data->buf + start;
        waiting += find_overlap(group + waiting, chunk, corner, sides->buf, block);
        if (waiting == GROUP || done == count - 1) {
            copy_group(group, waiting);
            waiting = 0;
        }
    }
    Py_END_ALLOW_THREADS
    PyMem_Free(group);
    return done < count && block->len ? refuse() : Py_NewRef(Py_None);
}

static PyObject *move(PyObject *module, PyObject *args) {
    Py_buffer views[4], block;
    PyObject *out, *result = NULL;
    if (!PyArg_ParseTuple(args, "y*y*y*y*O", views, views + 1, views + 2, views + 3, &out))
        return NULL;
    if (!PyObject_GetBuffer(out, &block, PyBUF_STRIDED)) {
        result = move_all(views, views + 1, views + 2, views + 3, &block);
        PyBuffer_Release(&block);
    }
    for (int at = 0; at < 4; at++) PyBuffer_Release(views + at);
    return result;
}

static PyMethodDef methods[] = {
    {"decode", decode, METH_VARARGS, NULL}, {"move", move, METH_VARARGS, NULL}, {0}};

MODULE(_chunks, methods)
