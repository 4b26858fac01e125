/* What a thread remembers of where it is in the program. */
#pragma once

#include <stdint.h>

struct place_state {
    uint32_t region; /* the innermost one's name, shifted to where a place has it */
    struct regions *regions;
    struct step *steps; /* of the stacks that it has walked */
};
