sources += files(
  'cache.c',
  'compile.c',
  'entry.c',
  'jit.c',
  'launch.c',
  'lock.c',
  'miss.c',
  'prune.c',
  'target.c',
  'templates.c',
)
