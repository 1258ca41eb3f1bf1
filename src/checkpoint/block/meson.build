checkpoint_sources += files(
  'accounting.c',
  'bias.c',
  'derived.c',
  'implied.c',
  'locate.c',
  'matrix.c',
  'router.c',
  'sources.c',
)
