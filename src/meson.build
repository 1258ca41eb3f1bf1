sources = []
foreach folder : ['api', 'cuda', 'desc', 'formats', 'gemm', 'jit', 'moe', 'plan', 'reference', 'tune', 'util']
  subdir(folder)
endforeach

libmoejit = both_libraries(
  'moejit',
  sources,
  embedded_templates,
  c_args: [
    '-DMOEJIT_VERSION="@0@"'.format(meson.project_version()),
    '-DMJ_DEFAULT_NVRTC="@0@"'.format(get_option('nvrtc')),
    cc.get_supported_arguments('-mtls-dialect=gnu2'), # else the error message links the loader
  ],
  include_directories: private_includes,
  dependencies: system_deps,
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
)
links_statically = get_option('default_library') == 'static'
moejit_dep = declare_dependency(
  link_with: links_statically ? libmoejit.get_static_lib() : libmoejit,
  include_directories: public_includes,
)
meson.override_dependency('moejit', moejit_dep)

pkgconfig = import('pkgconfig')
pkgconfig.generate(libmoejit, description: 'JIT GPU kernels for quantized Mixture-of-Experts layers')

foreach name : ['moejitConfig.cmake', 'moejitConfigVersion.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {
      'version': meson.project_version(),
      'soversion': meson.project_version().split('.')[0],
      'libdir': get_option('prefix') / get_option('libdir'),
      'includedir': get_option('prefix') / get_option('includedir'),
    },
    install_dir: get_option('libdir') / 'cmake/moejit',
  )
endforeach

if has_checkpoint
  subdir('checkpoint')
endif
