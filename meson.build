project(
  'moejit',
  'c',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
if host_machine.endian() != 'little'
  error('moejit needs a little-endian host')
endif

add_project_arguments(
  '-D_GNU_SOURCE',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  '-Wno-missing-field-initializers',
  language: 'c',
)

public_includes = include_directories('include')
private_includes = include_directories('include', 'src', 'kernel_templates')
system_deps = [cc.find_library('m'), cc.find_library('dl'), dependency('threads')]
python = find_program('python3')

subdir('include')
subdir('kernel_templates')
subdir('src')
if get_option('tools') and get_option('checkpoint')
  subdir('tools')
endif
if get_option('python')
  subdir('src/python')
endif
if get_option('tests') and get_option('tools') and get_option('checkpoint')
  subdir('tests')
  subdir('tests/faults')
endif
