checkpoint_sources += files('arrays.c', 'describe.c', 'experts.c', 'handle.c', 'memory.c', 'router.c')
