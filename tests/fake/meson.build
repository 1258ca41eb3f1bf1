cxx = find_program('c++', 'g++', 'clang++')
kernel_flags = ['-std=c++17', '-O0', '-g1', '-shared', '-fPIC', '-fno-exceptions', '-fno-strict-aliasing', '-w', '-Wno-psabi']
kernel_flags += '-Wl,-Bsymbolic' # a kernel may share its name with a function of the library
# The tests compile over a thousand kernels and run most of them once, so these flags favour a quick
# build. A kernel finds the C library and the sanitizers in the process, which spares the linker from
# reading their symbols.
kernel_flags += ['-nodefaultlibs', '-fno-threadsafe-statics', '-fvisibility=hidden']
is_gcc = meson.get_compiler('c').get_id() == 'gcc'
kernel_flags += is_gcc ? ['-fno-use-linker-plugin', '-fno-weak'] : []
if get_option('b_sanitize').contains('address')
  # A misaligned access or an index out of bounds is an illegal instruction, and the tests have
  # AddressSanitizer report where that was.
  kernel_flags += ['-fsanitize=address,alignment,bounds', '-fsanitize-undefined-trap-on-error']
  kernel_flags += is_gcc ? ['--param=asan-instrumentation-with-call-threshold=0'] : []
endif

configure_file(
  output: 'fake_build.h',
  configuration: {
    'FAKE_COMPILER': '"@0@ @1@"'.format(cxx.full_path(), ' '.join(kernel_flags)),
    'FAKE_SOURCE_DIR': '"@0@"'.format(meson.current_source_dir()),
    'FAKE_KERNEL_DIR': '"@0@"'.format(meson.current_build_dir() / 'kernels'),
  },
)

fake_driver = shared_library(
  'cuda',
  'driver.c',
  'exports.c',
  'host_compile.c',
  c_args: ['-Wno-unused-parameter', '-fno-sanitize=thread'],
  # The emulator's inner loops are what tests wait for, so only the kernels check their accesses.
  link_whole: [
    static_library('fake-threads', 'threads.c', pic: true),
    static_library(
      'fake-numbers',
      'numbers.c',
      '../../src/formats/types.c',
      '../../src/util/hash.c',
      include_directories: private_includes,
      c_args: ['-fno-sanitize=all', '-O3', '-fno-semantic-interposition'],
      pic: true,
    ),
  ],
  link_args: '-Wl,-Bsymbolic-functions',
  dependencies: internal_dep,
  soversion: '1',
)
fake_nvrtc = shared_library(
  'nvrtc',
  'nvrtc.c',
  c_args: '-Wno-unused-parameter',
  include_directories: private_includes,
  soversion: '13',
)
fake_dir = meson.current_build_dir()
