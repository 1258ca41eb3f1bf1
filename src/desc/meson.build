sources += files(
  'activation.c',
  'checks.c',
  'gemm.c',
  'gemm_arguments.c',
  'layer.c',
  'layer_arguments.c',
  'names.c',
  'operand.c',
  'quantize.c',
  'router.c',
  'sorted.c',
)
