subdir('cli')
cli_dep = declare_dependency(include_directories: '.', dependencies: internal_dep)

moejit_command = executable('moejit', cli_sources, dependencies: cli_dep, install: true)
example_host = executable('example-host', 'examples/host.c', dependencies: moejit_dep)
example_block = executable('example-block', 'examples/block.c', link_with: libcheckpoint, dependencies: moejit_dep)

# .ci/package builds and runs this example. It is named here for editors and the linter.
static_library(
  'example-driver-host',
  'examples/driver_host.c',
  c_args: ['-idirafter/usr/local/cuda/include', '-idirafter' + meson.project_source_root() / 'build/cuda/include'],
  dependencies: moejit_dep,
  build_by_default: false,
)
