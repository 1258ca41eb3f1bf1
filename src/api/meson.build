sources += files(
  'context.c',
  'core.c',
  'fields.c',
  'inspect.c',
  'make.c',
  'record.c',
  'reentrant.c',
  'warm.c',
)
