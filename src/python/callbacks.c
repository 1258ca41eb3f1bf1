/* The allocator that the Python package gives a context. moejit/_callbacks.py explains why.
 *
 * When a ctypes callback raises, its result is whatever was on the stack. These stand in between,
 * so that the tuner never takes that for device memory. */
#include <moejit/context.h>

/* The context's `user`. */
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
    /* A signal that came during tuning would otherwise abort take_back(), and leak the memory. */
    allocator->handle_signals();
    allocator->take_back(memory);
}
