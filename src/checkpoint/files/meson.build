checkpoint_sources += files(
  'file.c',
  'gguf.c',
  'json.c',
  'read.c',
  'safetensors.c',
  'shards.c',
  'tensors.c',
)
