cmocka = dependency('cmocka')
subdir('fake')

support_dep = declare_dependency(
  link_with: static_library(
    'support',
    'support/gemm_case.c',
    'support/gpu.c',
    'support/testing.c',
    '../tools/cli/bench_cell.c',
    dependencies: [internal_dep, cmocka],
  ),
  include_directories: '.',
  dependencies: [internal_dep, cmocka],
)
run_vector = executable('run_vector', 'run_vector.c', dependencies: internal_dep)

# No test touches the user's cache, or depends on their settings.
clean = {
  'MOEJIT_CACHE_DIR': meson.current_build_dir() / 'cache',
  'MOEJIT_CACHE_PATH': '',
  'MOEJIT_DISABLE': '',
  'MOEJIT_MODE': '',
  'MOEJIT_TEMPLATE_DIR': '',
  'PYTHONDONTWRITEBYTECODE': '1',
}
faked = clean + {'LD_LIBRARY_PATH': fake_dir, 'MOEJIT_NVRTC': fake_dir, 'MOEJIT_CACHE_DIR': fake_dir / 'cache'}
fakes = [fake_driver, fake_nvrtc]

# Tests that run kernels do so twice: on the fake driver, and on a GPU if there is one.
foreach name : ['gemm', 'formats', 'properties', 'runs', 'sort', 'sizes']
  program = executable('gpu_' + name, 'gpu/test_@0@.c'.format(name), dependencies: support_dep)
  test(name, program, suite: 'gpu', env: clean, timeout: 1800, is_parallel: false, priority: -1)
  if name != 'sizes'
    test(name, program, suite: 'fake', env: faked, depends: fakes, timeout: 900, priority: 1)
  endif
endforeach

check_vectors = files('vectors/check.py')
test('vectors', python, args: [check_vectors, run_vector, 'cpu'], suite: 'cpu', env: clean, timeout: 300)
test('vectors', python, args: [check_vectors, run_vector, 'fake'], suite: 'fake', env: faked, depends: fakes, timeout: 900)
test('vectors', python, args: [check_vectors, run_vector, 'gpu'], suite: 'gpu', env: clean, timeout: 1800, is_parallel: false, priority: -1)
