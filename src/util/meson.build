sources += files(
  'buffer.c',
  'error.c',
  'files.c',
  'hash.c',
  'parallel.c',
  'report.c',
)
