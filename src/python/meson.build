# The wheel's files. Python reaches the library through ctypes, so one wheel serves every Python.
if not (get_option('checkpoint') and get_option('tools'))
  error('the Python package needs the options checkpoint and tools')
endif
fs = import('fs')
package_root = import('python').find_installation().get_install_dir(pure: true)
install_subdir('moejit', install_dir: package_root, install_tag: 'wheel', exclude_directories: ['__pycache__', 'torch/__pycache__'])

# meson-python moves libdir into the wheel. A wheel has no symbolic links, so these copies of the
# libraries are unversioned. Opening the second gives the symbols of both.
native = {'install': true, 'install_dir': get_option('libdir'), 'install_tag': 'wheel'}
core = shared_library(
  'moejit-core',
  objects: libmoejit.extract_all_objects(recursive: true),
  dependencies: system_deps,
  kwargs: native,
)
shared_library(
  'moejit-python',
  objects: libcheckpoint.extract_all_objects(recursive: true),
  link_with: core,
  dependencies: jansson,
  kwargs: native,
)
executable('moejit-command', cli_sources, dependencies: internal_dep, link_args: '-Wl,-rpath,$ORIGIN', kwargs: native)

# Jansson travels too, with its licence, so that the wheel needs only libc.
jansson_library = jansson.get_variable(pkgconfig: 'libdir', default_value: '') / 'libjansson.so.4'
if fs.exists(jansson_library)
  configure_file(input: jansson_library, output: 'libjansson.so.4', copy: true, kwargs: native)
  foreach licence : ['/usr/share/doc/libjansson4/copyright', '/usr/share/licenses/jansson/LICENSE']
    if fs.exists(licence)
      configure_file(input: licence, output: 'jansson-@PLAINNAME@', copy: true, kwargs: native)
    endif
  endforeach
endif
