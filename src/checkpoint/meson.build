jansson = dependency('jansson', version: '>= 2.13')

checkpoint_sources = files(
  '../util/buffer.c',
  '../util/error.c',
  '../util/files.c',
  'block.c',
  'checkpoint.c',
  'config_groups.c',
  'experts.c',
  'folder.c',
  'gguf.c',
  'json.c',
  'module.c',
  'options.c',
  'pattern.c',
  'quantization.c',
  'safetensors.c',
  'tensors.c',
)

libcheckpoint = both_libraries(
  'moejit-checkpoint',
  checkpoint_sources,
  include_directories: private_includes,
  link_with: libmoejit,
  dependencies: jansson,
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
)
meson.override_dependency(
  'moejit-checkpoint',
  declare_dependency(link_with: libcheckpoint, dependencies: moejit_dep),
)
pkgconfig.generate(
  libcheckpoint,
  description: 'Reads the experts of safetensors and GGUF checkpoints for moejit',
  requires: libmoejit,
)

# For the command and the tests, which use hidden symbols and run from anywhere.
internal_dep = declare_dependency(
  link_with: static_library(
    'moejit-internal',
    objects: [
      libmoejit.extract_all_objects(recursive: true),
      libcheckpoint.extract_all_objects(recursive: true),
    ],
  ),
  include_directories: private_includes,
  dependencies: [system_deps, jansson],
)
