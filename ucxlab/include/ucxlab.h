/*
 * Names regions of a C or C++ program for ucxlab. There is nothing to link, and unless the program is being
 * recorded each call is a test and a return.
 *
 *     ucxlab_region_begin("halo exchange");
 *     ...
 *     ucxlab_region_end();
 */
#ifndef UCXLAB_H
#define UCXLAB_H

#ifdef __cplusplus
extern "C" {
#endif

/* Weak, since before glibc 2.34 it would need -ldl. */
static void *ucxlab_dlsym_(void *, const char *) __attribute__((weakref("dlsym")));

/* `*known` is 0 until the probe has been looked for, and 1 if it is absent. */
static __inline__ __UINTPTR_TYPE__ ucxlab_find_(__UINTPTR_TYPE__ *known, const char *symbol)
{
    __UINTPTR_TYPE__ found = __atomic_load_n(known, __ATOMIC_RELAXED);
    if (!found) {
        found = ucxlab_dlsym_ ? (__UINTPTR_TYPE__)ucxlab_dlsym_(0, symbol) : 0;
        found += !found;
        __atomic_store_n(known, found, __ATOMIC_RELAXED);
    }
    return found;
}

/* Opens a region on this thread, within any that are open. The name is copied. */
static __inline__ void ucxlab_region_begin(const char *name)
{
    static __UINTPTR_TYPE__ known;
    __UINTPTR_TYPE__ push = ucxlab_find_(&known, "ucxlab_probe_region_push");
    if (push != 1) {
        ((void (*)(const char *))push)(name);
    }
}

/* Closes the one that this thread began last. */
static __inline__ void ucxlab_region_end(void)
{
    static __UINTPTR_TYPE__ known;
    __UINTPTR_TYPE__ pop = ucxlab_find_(&known, "ucxlab_probe_region_pop");
    if (pop != 1) {
        ((void (*)(void))pop)();
    }
}

#ifdef __cplusplus
}

/* A region that lasts as long as this object does. */
class ucxlab_region
{
  public:
    explicit ucxlab_region(const char *name)
    {
        ucxlab_region_begin(name);
    }
    ~ucxlab_region()
    {
        ucxlab_region_end();
    }

  private:
    ucxlab_region(const ucxlab_region &);
    void operator=(const ucxlab_region &);
};
#endif

#endif
