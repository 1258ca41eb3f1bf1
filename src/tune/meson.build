sources += files(
  'buckets.c',
  'export.c',
  'race.c',
  'timing.c',
  'winners.c',
)
