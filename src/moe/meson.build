sources += files(
  'combine.c',
  'layer.c',
  'layer_plan.c',
  'pack.c',
  'quantize.c',
  'route.c',
  'sort.c',
  'swizzle.c',
)
