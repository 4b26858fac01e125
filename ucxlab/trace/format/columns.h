/* Loops over columns that take numpy several passes, or that gain from an order it ignores. cffi parses this
 * file. Numbers are in the machine's order, and a row below zero is none. */

/* Values of 1, 2, 4 or 8 bytes, by rows of 4 or 8. `to` has `missing` in its first place. False if a row is
 * past `length`. */
bool pick(const void *column, size_t length, size_t bytes, const void *rows, size_t count, size_t row_bytes,
          void *to);
/* For each of `wanted`, how many of `sorted` are less, or with `right` no greater. */
void search(const int64_t *sorted, size_t length, const int64_t *wanted, size_t count, bool right,
            int64_t *to);
/* Each count of ticks since `zero` times `rate`, held from 0 to 2^61, and `begins` later. */
void scale(const uint64_t *ticks, size_t count, uint64_t zero, double rate, int64_t begins, int64_t *to);
/* Follows `earlier` from its last row for as long as that leads back. Gives how many rows it wrote. */
size_t chain(const int64_t *earlier, size_t length, int64_t *to);
