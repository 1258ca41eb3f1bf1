checkpoint_sources += files(
  'auto_round.c',
  'config.c',
  'config_groups.c',
  'fp8.c',
  'gptq.c',
  'implied.c',
  'methods.c',
  'modelopt.c',
  'module.c',
  'names.c',
  'options.c',
  'pattern.c',
)
