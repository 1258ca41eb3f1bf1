checkpoint_sources = files(
  '../util/buffer.c',
  '../util/error.c',
  '../util/files.c',
  'checkpoint.c',
  'folder.c',
  'gguf.c',
  'layer.c',
  'reentrant.c',
  'stacks.c',
)
subdir('architectures')
subdir('block')
subdir('files')
subdir('loading')
subdir('quantization')

libcheckpoint = both_libraries(
  'moejit-checkpoint',
  checkpoint_sources,
  include_directories: private_includes,
  link_with: libmoejit,
  dependencies: [dependency('threads'), jansson, pcre2],
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
  install_rpath: '$ORIGIN',
)
pkgconfig.generate(
  libcheckpoint,
  description: 'Reads the experts of safetensors and GGUF checkpoints for moejit',
  requires: libmoejit,
)

# Both libraries in one archive, which needs no shared one beside it.
libinternal = static_library(
  'moejit-internal',
  objects: [
    libmoejit.extract_all_objects(recursive: true),
    libcheckpoint.extract_all_objects(recursive: true),
  ],
  dependencies: [system_deps, jansson, pcre2],
)
meson.override_dependency(
  'moejit-checkpoint',
  declare_dependency(link_with: links_statically ? libinternal : libcheckpoint, dependencies: moejit_dep),
)

# For the command and the tests, which use hidden symbols and run from anywhere.
internal_dep = declare_dependency(
  link_with: libinternal,
  include_directories: private_includes,
  dependencies: [system_deps, jansson, pcre2],
)
