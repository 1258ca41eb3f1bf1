checkpoint_sources += files(
  'config.c',
  'config_groups.c',
  'implied.c',
  'methods.c',
  'module.c',
  'options.c',
  'pattern.c',
)
