sources += files(
  'context.c',
  'plan.c',
  'tune.c',
)
