/* dataurl_cache._native: work on an image's megabytes, with the GIL free. It parses no file. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "deflate.h"

/* Fewer bytes are copied with the GIL held: that takes less time than waiting to get it back. */
enum { WORTH_THE_HANDOVER = 256 << 10 };

/* The start of the struct by that name in Arrow's C data interface. */
struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children;
};

static PyThreadState *release_for(Py_ssize_t length) {
    return length >= WORTH_THE_HANDOVER ? PyEval_SaveThread() : NULL;
}

static void take_back(PyThreadState *thread) {
    if (thread) {
        PyEval_RestoreThread(thread);
    }
}

/* Copies `length` bytes, and returns whether all of them are ASCII. */
static bool copy(char *restrict target, const char *restrict source, Py_ssize_t length) {
    PyThreadState *thread = release_for(length);
    char all_bits = 0;
    for (Py_ssize_t i = 0; i < length; i++) {
        target[i] = source[i];
        all_bits |= source[i];
    }
    take_back(thread);
    return !(all_bits & 0x80);
}

typedef enum { BYTES, BYTEARRAY } Kind;

/* The new object is as long as all the views together, so each copy stays within it. */
static PyObject *joined_views(const Py_buffer *views, Py_ssize_t count, Kind kind) {
    Py_ssize_t length = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        length += views[i].len;
    }
    PyObject *whole = kind == BYTES ? PyBytes_FromStringAndSize(NULL, length)
                                    : PyByteArray_FromStringAndSize(NULL, length);
    if (!whole) {
        return NULL;
    }
    char *next = kind == BYTES ? PyBytes_AsString(whole) : PyByteArray_AsString(whole);
    PyThreadState *thread = release_for(length);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (views[i].len) {
            memcpy(next, views[i].buf, (size_t)views[i].len);
            next += views[i].len;
        }
    }
    take_back(thread);
    return whole;
}

static PyObject *joined_pieces(PyObject *pieces, Kind kind) {
    Py_ssize_t count = PyTuple_Size(pieces);
    Py_buffer *views = PyMem_Calloc((size_t)count + 1, sizeof *views);
    if (!views) {
        return PyErr_NoMemory();
    }
    Py_ssize_t held = 0;
    while (held < count && PyArg_Parse(PyTuple_GetItem(pieces, held), "s*", &views[held])) {
        held++;
    }
    PyObject *whole = held == count ? joined_views(views, count, kind) : NULL;
    for (Py_ssize_t i = 0; i < held; i++) {
        PyBuffer_Release(&views[i]);
    }
    PyMem_Free(views);
    return whole;
}

static PyObject *joined(PyObject *module, PyObject *pieces) {
    return joined_pieces(pieces, BYTES);
}

static PyObject *buffer_of(PyObject *module, PyObject *pieces) {
    return joined_pieces(pieces, BYTEARRAY);
}

/* The bytes of a buffer, or of the Arrow array of a Pillow image with four bytes a pixel. */
static int view_of(PyObject *source, Py_buffer *view) {
    if (!PyCapsule_CheckExact(source)) {
        return PyObject_GetBuffer(source, view, PyBUF_SIMPLE);
    }
    const struct ArrowArray *array = PyCapsule_GetPointer(source, "arrow_array");
    if (!array) {
        return -1;
    }
    const struct ArrowArray *samples = array->n_children == 1 ? array->children[0] : NULL;
    if (!samples || samples->n_buffers != 2 || array->offset || samples->offset) {
        PyErr_SetString(PyExc_ValueError, "the array is not one of four-byte pixels");
        return -1;
    }
    return PyBuffer_FillInfo(view, source, (void *)samples->buffers[1], samples->length, 1, 0);
}

static PyObject *as_tuple(Deflated deflated) {
    if (!deflated.bytes) {
        return PyErr_NoMemory();
    }
    Py_buffer view = {.buf = deflated.bytes, .len = (Py_ssize_t)deflated.length};
    PyObject *blocks = joined_views(&view, 1, BYTES);
    free(deflated.bytes);
    return Py_BuildValue("NIO", blocks, deflated.adler, deflated.is_opaque ? Py_True : Py_False);
}

static PyObject *deflate(PyObject *module, PyObject *arguments) {
    PyObject *source;
    Py_ssize_t width, height, stride;
    int is_filtered;
    unsigned adler;
    Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "OnnnpI", &source, &width, &height, &stride, &is_filtered,
                          &adler)) {
        return NULL;
    }
    if (view_of(source, &view) < 0) {
        return NULL;
    }
    /* These divide, so that no product can overflow. */
    if (width < 1 || height < 1 || stride < 4 || width > (stride - is_filtered) / 4 ||
        height > view.len / stride) {
        PyBuffer_Release(&view);
        return PyErr_Format(PyExc_ValueError, "the buffer does not hold such rows");
    }
    Rows rows = {view.buf, (size_t)stride, (size_t)width, (size_t)height, is_filtered};
    PyThreadState *thread = PyEval_SaveThread();
    Deflated deflated = deflate_rows(rows, adler);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&view);
    return as_tuple(deflated);
}

/* A new ASCII string of this length, whose characters the caller must fill in.
 *
 * The stable ABI cannot make one directly. But a resize leaves the new part unset, and the UTF-8
 * of an ASCII string is the string's own storage, which the write of a character confirms. */
static PyObject *blank_text(Py_ssize_t length, char **characters) {
    PyObject *text = PyUnicode_FromString("..");
    if (text && PyUnicode_Resize(&text, length) == 0 &&
        (*characters = (char *)PyUnicode_AsUTF8AndSize(text, NULL))) {
        **characters = '!';
        if (PyUnicode_ReadChar(text, 0) == '!') {
            return text;
        }
        PyErr_SetString(PyExc_SystemError, "this Python keeps its strings in an unknown way");
    }
    Py_XDECREF(text);
    return NULL;
}

static PyObject *text_of(PyObject *module, PyObject *arguments) {
    const char *head;
    Py_buffer body;
    if (!PyArg_ParseTuple(arguments, "yy*", &head, &body)) {
        return NULL;
    }
    Py_ssize_t head_length = (Py_ssize_t)strlen(head);
    Py_ssize_t length = head_length + body.len;
    char *characters = NULL;
    PyObject *text = length ? blank_text(length, &characters) : PyUnicode_FromString("");
    if (text && length &&
        !(copy(characters, head, head_length) &&
          copy(characters + head_length, body.buf, body.len))) {
        memset(characters, 0, (size_t)length); /* it must be a valid string while it is freed */
        Py_CLEAR(text);
        PyErr_SetString(PyExc_ValueError, "the text is not ASCII");
    }
    PyBuffer_Release(&body);
    return text;
}

static PyMethodDef functions[] = {
    {"deflate", deflate, METH_VARARGS, NULL},
    {"text_of", text_of, METH_VARARGS, NULL},
    {"joined", joined, METH_VARARGS, NULL},
    {"buffer_of", buffer_of, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native",
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    return PyModuleDef_Init(&definition);
}
