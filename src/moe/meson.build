sources += files(
  'combine.c',
  'layer.c',
  'layer_linears.c',
  'layer_plan.c',
  'layer_routing.c',
  'layer_sums.c',
  'layer_variants.c',
  'pack.c',
  'quantize.c',
  'route.c',
  'sort.c',
  'swizzle.c',
)
