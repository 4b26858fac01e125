/* Where a program's calls of MPI and OpenSHMEM are caught. */
#pragma once

#include "context/functions.h"

#pragma GCC visibility push(hidden)

/* What one of the program's imports led to. */
struct import {
    void *wrapper; /* first, for the stubs */
    void *real;    /* NULL until the first call, if the loader had not bound it */
    struct function *function;
    const struct library *library; /* NULL if `real` is no part of an MPI, or in a stub of one */
    bool ready;                    /* whether `real` and `library` are settled */
    bool layered;                  /* made by a tool or a language binding, on behalf of another call */
    uint8_t spelling;
    void **slot;
    const char *symbol;
};

/*
 * A wrapper takes as many integers as the longest function has, and passes them on: those that the caller did
 * not give are never looked at. Two floating-point registers follow, which leave the integers where they are.
 * The first is OpenSHMEM's value, if any. In the second, the stub has put the address of its import.
 */
enum { MAX_ARGUMENTS = 14 };
typedef uintptr_t word;
/*
 * The compiler may store an argument back to its place on the stack. Where the caller gave fewer, that is one
 * of its variables, and a change that another thread had made to it meanwhile would be undone.
 */
typedef const volatile word stacked;
#define WORDS                                                                                                \
    word a0, word a1, word a2, word a3, word a4, word a5, stacked a6, stacked a7, stacked a8, stacked a9,    \
        stacked a10, stacked a11, stacked a12, stacked a13
#define PASSED a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, a13

word wrap_call(WORDS, double value, double import);
double wrap_call_for_real(WORDS, double value, double import);
word wrap_fortran(WORDS, double value, double import);
/* For an import that is settled. */
void *quickest_wrapper(const struct import *import);

void import_settle(struct import *import, const void *caller);

#pragma GCC visibility pop
