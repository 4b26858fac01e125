/*
 * An optimizer turns a function's last call into a jump, which leaves no return address in that function.
 * Where the code shows which jump it was, that is the site.
 */
#include "context/sites.h"

#include <string.h>
#include <unwind.h>

#ifdef __x86_64__

enum { CALL = 0xe8, JUMP = 0xe9, LONGEST_FUNCTION = 1 << 16, MAX_JUMPS = 4 };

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

/* The end of the one jump by which a function can reach another, or NULL. */
static code only_exit(code function, code *entered)
{
    code end = end_of(function), found = NULL;
    for (code at = function; at + 5 <= end; at++) {
        bool conditional = at[0] == 0x0f && at[1] >> 4 == 8;
        code after = at + (*at == JUMP ? 5 : 6), next = NULL;
        if (after > end) {
            continue;
        }
        if (is_jump_through_slot(at) && module_holds((uintptr_t)at, (uintptr_t)target_of(after))) {
            next = *(const code *)target_of(after);
        } else if ((*at == JUMP || conditional) && (target_of(after) < function || target_of(after) >= end)) {
            next = function_entered(target_of(after));
        }
        if (next && found) {
            return NULL;
        }
        if (next) {
            found = after;
            *entered = next;
        }
    }
    return end - function < LONGEST_FUNCTION ? found : NULL;
}

uintptr_t jump_behind(uintptr_t return_address)
{
    code after = (code)return_address, jump = NULL;
    if (!is_programs_code(return_address - 1) || !function_at(after - 5) || after[-5] != CALL) {
        return 0;
    }
    code function = function_entered(target_of(after));
    for (int i = 0; function && is_programs_code((uintptr_t)function); i++) {
        if (i == MAX_JUMPS || function_at(function) != function || !(jump = only_exit(function, &function))) {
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
