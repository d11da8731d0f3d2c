/* What every C extension of the package begins and ends with. */
#pragma once
#include <Python.h>

/* No extension keeps any state, so none needs the GIL of a free-threaded Python. */
static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

/* Defines the module `name`, whose functions are those in the table `methods`. */
#define MODULE(name, methods)                                                            \
    static PyModuleDef definition = {                                                    \
        PyModuleDef_HEAD_INIT, .m_name = #name, .m_methods = methods, .m_slots = slots}; \
    PyMODINIT_FUNC PyInit_##name(void) { return PyModuleDef_Init(&definition); }
