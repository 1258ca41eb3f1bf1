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

# A project that takes moejit as a subproject gets no tests, and needs neither Jansson nor PCRE2
# unless it wants the checkpoint library.
jansson = dependency(
  get_option('checkpoint') ? 'jansson' : '',
  version: '>= 2.13',
  required: get_option('checkpoint') and not meson.is_subproject(),
)
pcre2 = dependency(
  get_option('checkpoint') ? 'libpcre2-8' : '',
  version: '>= 10.32',
  required: get_option('checkpoint') and not meson.is_subproject(),
)
has_checkpoint = jansson.found() and pcre2.found()
has_tools = has_checkpoint and get_option('tools')

subdir('include')
subdir('kernel_templates')
subdir('src')
if has_tools
  subdir('tools')
endif
if get_option('python')
  subdir('src/python')
endif
if has_tools and get_option('tests') and not meson.is_subproject()
  subdir('tests')
  subdir('tests/checkpoint')
  subdir('tests/faults')
  subdir('tests/package')
  subdir('tests/tune')
endif
