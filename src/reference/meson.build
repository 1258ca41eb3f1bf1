sources += files(
  'dequantize.c',
  'gemm.c',
  'layer.c',
  'operand.c',
  'quantize.c',
  'route.c',
  'sort.c',
)
