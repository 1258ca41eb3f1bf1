# The wheel's files. Python reaches the library through ctypes, so one wheel serves every Python.
if not (get_option('checkpoint') and get_option('tools'))
  error('the Python package needs the options checkpoint and tools')
endif
fs = import('fs')
package_root = import('python').find_installation().get_install_dir(pure: true)

# These modules mirror the public headers. A developer's build, which has the tests, also refreshes
# the copies beside the package's sources, where editors look for them. Git ignores those copies.
mirror_names = ['enums.py', 'structs.py', '_signatures.py']
mirrors = custom_target(
  'python-mirrors',
  output: mirror_names,
  depfile: 'mirrors.d',
  command: [
    python,
    '-B',
    files('../../tools/write_mirrors.py'),
    '--cc=' + ' '.join(cc.cmd_array()),
    '--depfile=@DEPFILE@',
    '@OUTDIR@',
    get_option('tests') ? [meson.current_source_dir() / 'moejit'] : [],
  ],
  depend_files: files('../../tools/headers.py'),
  install: true,
  install_dir: package_root / 'moejit',
  install_tag: 'wheel',
)
install_subdir(
  'moejit',
  install_dir: package_root,
  install_tag: 'wheel',
  exclude_files: mirror_names,
  exclude_directories: ['__pycache__', 'torch/__pycache__', 'transformers/__pycache__', 'vllm/__pycache__'],
)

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
  mirrors, # Building the library thus also refreshes the modules that describe it.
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
