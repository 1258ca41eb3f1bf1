sources += files(
  'cache.c',
  'compile.c',
  'entry.c',
  'jit.c',
  'launch.c',
  'target.c',
  'templates.c',
)
