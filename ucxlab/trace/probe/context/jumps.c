/*
 * An optimizer turns a function's last call into a jump, which leaves no return address in that function.
 * Where the code shows which jump it was, that is the site.
 */
#include "context/sites.h"

#include <string.h>
#include <unwind.h>

#ifdef __x86_64__

enum { CALL = 0xe8, JUMP = 0xe9, SHORT_JUMP = 0xeb, LONGEST_FUNCTION = 1 << 16, MAX_JUMPS = 4 };

typedef const uint8_t *code;

/* Only code that has an unwinding table is read: anything else may not be mapped. */
static code function_at(code address)
{
    return _Unwind_FindEnclosingFunction((void *)(address + 1));
}

/* Of an instruction that ends with a distance. */
static code target_of(code end)
{
    int32_t distance;
    memcpy(&distance, end - sizeof(distance), sizeof(distance));
    return end + distance;
}

static bool is_jump_through_slot(code at)
{
    return at[0] == 0xff && at[1] == 0x25;
}

/* Where a branch to `target` arrives, past the stub of an import. NULL if that is no function's beginning. */
static code function_entered(code target)
{
    code function = function_at(target), at = target;
    if (function && function_at(target + 5) == function) {
        at += memcmp(at, "\xf3\x0f\x1e\xfa", 4) ? 0 : 4;
        at += *at == 0xf2;
        if (function_at(at + 5) == function && is_jump_through_slot(at) &&
            module_holds((uintptr_t)at, (uintptr_t)target_of(at + 6))) {
            return *(const code *)target_of(at + 6);
        }
    }
    return function == target ? target : NULL;
}

static code end_of(code function)
{
    code end = function;
    for (int step = 256; step; step /= 16) {
        while (end - function < LONGEST_FUNCTION && function_at(end + step) == function) {
            end += step;
        }
    }
    return end + 1;
}

/* The length of the jump that these bytes would be, or 0. */
static int jump_length(code at)
{
    if (at[0] == SHORT_JUMP || at[0] >> 4 == 7) {
        return 2;
    }
    return at[0] == JUMP ? 5 : is_jump_through_slot(at) || (at[0] == 0x0f && at[1] >> 4 == 8) ? 6 : 0;
}

/*
 * The one function that this one can jump to, or NULL. `*jump` is where that jump ends, unless there are
 * several. Bytes within another instruction may look like a jump, but hardly like one to a function's very
 * beginning.
 */
static code only_successor(code function, code *jump)
{
    code end = end_of(function), successor = NULL;
    for (code at = function; at + 2 <= end; at++) {
        code after = at + jump_length(at), next = NULL;
        if (after == at || after > end) {
            continue;
        }
        code target = after == at + 2 ? after + (int8_t)at[1] : target_of(after);
        if (is_jump_through_slot(at)) {
            next = module_holds((uintptr_t)at, (uintptr_t)target) ? *(const code *)target : NULL;
        } else if (target < function || target >= end) {
            next = function_entered(target);
        }
        if (next && successor && next != successor) {
            return NULL;
        }
        if (next) {
            *jump = successor ? NULL : after;
            successor = next;
        }
    }
    return end - function < LONGEST_FUNCTION ? successor : NULL;
}

uintptr_t jump_behind(uintptr_t return_address)
{
    code after = (code)return_address, jump = NULL;
    if (!is_programs_code(return_address - 1) || !function_at(after - 5) || after[-5] != CALL) {
        return 0;
    }
    code function = function_entered(target_of(after));
    for (int i = 0; function && is_programs_code((uintptr_t)function); i++) {
        if (i == MAX_JUMPS || function_at(function) != function ||
            !(function = only_successor(function, &jump))) {
            return 0;
        }
    }
    return (uintptr_t)jump;
}

#else

uintptr_t jump_behind(uintptr_t return_address)
{
    (void)return_address;
    return 0;
}

#endif
