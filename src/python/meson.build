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
  'callbacks.c',
  include_directories: private_includes,
  objects: libcheckpoint.extract_all_objects(recursive: true),
  link_with: core,
  dependencies: [dependency('threads'), jansson, pcre2],
  kwargs: native,
)
executable('moejit-command', cli_sources, dependencies: cli_dep, link_args: '-Wl,-rpath,$ORIGIN', kwargs: native)

# Jansson and PCRE2 travel too, with their licences, so that the wheel needs only libc.
bundled = {
  'jansson': [jansson, 'libjansson.so.4', ['doc/libjansson4/copyright', 'licenses/jansson/LICENSE']],
  'pcre2': [pcre2, 'libpcre2-8.so.0', ['doc/libpcre2-8-0/copyright', 'licenses/pcre2-syntax/LICENCE']],
}
foreach name, item : bundled
  path = item[0].get_variable(pkgconfig: 'libdir', default_value: '') / item[1]
  if fs.exists(path)
    configure_file(input: path, output: item[1], copy: true, kwargs: native)
    foreach licence : item[2]
      if fs.exists('/usr/share' / licence)
        configure_file(input: '/usr/share' / licence, output: name + '-@PLAINNAME@', copy: true, kwargs: native)
      endif
    endforeach
  endif
endforeach
