sources += files(
  'buckets.c',
  'race.c',
  'timing.c',
  'winners.c',
)
