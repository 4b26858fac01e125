/* Built twice, with the same code but other names and lines. */
#include <ucxlab.h>

extern "C" void library_message(int tag);

namespace NAME
{
template <typename T> __attribute__((noinline)) T send(T value)
{
    ucxlab_region region("plugin");
#line LINE
    library_message(__LINE__);
    return value;
}
} // namespace NAME

extern "C" void work(void)
{
    NAME::send(1);
}
