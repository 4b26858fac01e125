/* Only the arguments that MPI calls significant on this rank are read: the others may hold anything. */
#include "context/sizes.h"

static int64_t count_at(const struct arguments *arguments, int role, int index)
{
    word counts = argument(arguments, role);
    return arguments->large_count ? ((int64_t *)counts)[index] : ((int *)counts)[index];
}

uint64_t bytes_named(const struct arguments *arguments, const struct communicator *communicator)
{
    const struct library *library = arguments->library;
    bool in_place = has(arguments, BUFFER) && argument(arguments, BUFFER) == library->in_place;
    int shift = in_place ? 'A' - 'a' : 0;
    word type = argument(arguments, TYPE + shift);
    /* In a collective between two groups, some ranks pass no buffer at all. */
    if (!communicator || communicator->inter) {
        return UNSET;
    }
    if (has(arguments, COUNT + shift)) {
        return bytes_of(library, count_in(arguments, COUNT + shift), type);
    }
    if (has(arguments, COUNT_EACH + shift)) {
        return communicator->size * bytes_of(library, count_in(arguments, COUNT_EACH + shift), type);
    }
    if (has(arguments, OWN_COUNT + shift)) {
        return bytes_of(library, count_at(arguments, OWN_COUNT + shift, communicator->rank), type);
    }
    if (!has(arguments, COUNTS + shift)) {
        return bytes_of(library, 1, type);
    }
    word types = argument(arguments, TYPES + shift);
    uint64_t count = 0, nbytes = 0;
    for (int rank = 0; rank < communicator->size; rank++) {
        int64_t each = count_at(arguments, COUNTS + shift, rank);
        nbytes += types ? bytes_of(library, each, handle_at(library, types, rank)) : 0;
        count += each;
    }
    return types ? nbytes : bytes_of(library, count, type);
}
