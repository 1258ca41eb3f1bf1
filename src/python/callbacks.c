/* The allocator that the Python package gives a context. See also moejit/_callbacks.py.
 *
 * When a ctypes callback raises an exception, it returns whatever was on the stack. The Python
 * callback here therefore returns its memory through a pointer that starts as NULL, so that the
 * tuner can't mistake garbage for device memory. */
#include <moejit/context.h>

/* The context's `user` pointer points to this. */
typedef struct python_allocator {
    void (*handle_signals)(void);
    void (*lend)(uint64_t bytes, void **memory);
    void (*take_back)(void *memory);
} python_allocator;

MOEJIT_API void *moejit_python_alloc(void *user, uint64_t bytes);
MOEJIT_API void moejit_python_release(void *user, void *memory);

void *moejit_python_alloc(void *user, uint64_t bytes)
{
    void *memory = 0;
    ((const python_allocator *)user)->lend(bytes, &memory);
    return memory;
}

void moejit_python_release(void *user, void *memory)
{
    const python_allocator *allocator = user;
    /* Python runs a pending signal handler when it next enters a callback. This empty callback
     * absorbs a Ctrl-C that came during tuning, which would otherwise abort take_back() and leak
     * the memory. */
    allocator->handle_signals();
    allocator->take_back(memory);
}
