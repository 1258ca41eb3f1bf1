cmocka = dependency('cmocka')
fs = import('fs')
subdir('fake')

support_dep = declare_dependency(
  link_with: static_library(
    'support',
    'support/gemm_case.c',
    'support/gemm_data.c',
    'support/gpu.c',
    'support/host.c',
    'support/layer_case.c',
    'support/testing.c',
    '../tools/cli/bench/cell.c',
    '../tools/cli/bench/check.c',
    '../tools/cli/bench/experts.c',
    '../tools/cli/bench/layer.c',
    dependencies: [cli_dep, cmocka],
  ),
  include_directories: '.',
  dependencies: [cli_dep, cmocka],
)
run_vector = executable(
  'run_vector',
  'vectors/runner/grouped.c',
  'vectors/runner/layer.c',
  'vectors/runner/main.c',
  'vectors/runner/weights.c',
  dependencies: internal_dep,
)
read_expert = executable('read_expert', 'checkpoint/read_expert.c', dependencies: internal_dep)
serve = executable('serve', 'kernels/serve.c', dependencies: internal_dep)
fake_model = shared_module('fake-model', 'cli/fake_model.c', dependencies: internal_dep, link_with: fake_driver, include_directories: '.')

# No test touches the user's cache, or depends on their settings.
clean = {
  'MOEJIT_CACHE_DIR': meson.current_build_dir() / 'cache',
  'MOEJIT_CACHE_LIMIT': '',
  'MOEJIT_CACHE_PATH': '',
  'MOEJIT_DISABLE': '',
  'MOEJIT_MODE': '',
  'MOEJIT_RECORD': '',
  'MOEJIT_TEMPLATE_DIR': '',
  'PYTHONDONTWRITEBYTECODE': '1',
}
faked = clean + {'LD_LIBRARY_PATH': fake_dir, 'MOEJIT_NVRTC': fake_dir, 'MOEJIT_CACHE_DIR': fake_dir / 'cache'}
faked += {'ASAN_OPTIONS': 'handle_sigill=2'} # See the kernels' flags in fake/meson.build.
fakes = [fake_driver, fake_nvrtc]

foreach path : [
  'api/test_record',
  'desc/test_arguments',
  'formats/test_field',
  'formats/test_importers',
  'formats/test_pack',
  'formats/test_types',
  'gemm/test_support',
  'jit/test_compile',
  'moe/test_layer_plans',
  'reference/test_reference',
  'util/test_escape',
  'util/test_hash',
]
  name = path.split('test_')[1]
  program = executable('test_' + name, path + '.c', dependencies: support_dep)
  test(name, program, args: files('../docs/formats.md'), suite: 'cpu', env: clean, timeout: 600)
endforeach

foreach path, link_args : {
  'cli/test_bench_check': ['-Wl,--wrap=moejit_gemm,--wrap=moejit_layer,--wrap=mj_timer_replay'],
  'jit/test_cache': [],
  'jit/test_cache_faults': ['-Wl,--wrap=write,--wrap=fsync,--wrap=rename,--wrap=fcntl64'],
  'jit/test_cache_growth': [],
  'jit/test_cache_trust': [],
  'tune/test_tuner': [],
}
  name = path.split('test_')[1]
  program = executable('test_' + name, path + '.c', dependencies: support_dep, link_with: fake_driver, link_args: link_args)
  test(name, program, suite: 'fake', env: faked, depends: fakes, timeout: 600)
endforeach

cuda_headers = []
foreach folder : ['/usr/local/cuda/include', '/opt/cuda/include', '/usr/include']
  if cuda_headers.length() == 0 and fs.exists(folder / 'cuda.h') and fs.exists(folder / 'nvrtc.h')
    cuda_headers = ['-DHAVE_CUDA_HEADERS', '-idirafter', folder]
  endif
endforeach
test(
  'declarations',
  executable('test_declarations', 'cuda/test_declarations.c', c_args: cuda_headers, include_directories: private_includes),
  suite: 'cpu',
)

foreach name : ['cache', 'commands', 'defaults', 'install', 'warm']
  test(
    name,
    python,
    args: files('cli/test_@0@.py'.format(name)),
    suite: 'cli',
    env: clean + {'BUILD': meson.project_build_root(), 'SANITIZE': get_option('b_sanitize')},
    depends: [fakes, moejit_command, example_host, example_block, read_expert, serve, fake_model],
    timeout: 900,
  )
endforeach

foreach name : ['hash_kernels', 'two_problems']
  test(
    name,
    python,
    args: files('jit/test_' + name + '.py'),
    suite: 'cli',
    env: clean + {'BUILD': meson.project_build_root()},
    depends: moejit_command,
    timeout: 300,
  )
endforeach

# Tests that run kernels do so twice: on the fake driver, and on a GPU if there is one.
foreach name : ['gemm', 'formats', 'layer', 'layer_runs', 'operands', 'properties', 'quantize', 'router', 'runs', 'shards', 'sort', 'sizes']
  program = executable('gpu_' + name, 'kernels/test_@0@.c'.format(name), dependencies: support_dep)
  test(name, program, suite: 'gpu', env: clean, timeout: 1800, is_parallel: false, priority: -1)
  if name != 'sizes'
    test(name, program, suite: 'fake', env: faked, depends: fakes, timeout: 900, priority: 1)
  endif
endforeach

test('includes', python, args: files('package/test_includes.py'), suite: 'cpu', env: clean)
test('bindings', python, args: files('package/test_bindings.py'), suite: 'cpu', env: clean)

check_vectors = files('vectors/check.py')
test('vectors', python, args: [check_vectors, run_vector, 'cpu'], suite: 'cpu', env: clean, timeout: 300)
test('vectors', python, args: [check_vectors, run_vector, 'fake'], suite: 'fake', env: faked, depends: fakes, timeout: 900)
test('vectors', python, args: [check_vectors, run_vector, 'gpu'], suite: 'gpu', env: clean, timeout: 1800, is_parallel: false, priority: -1)
test('torch', python, args: [files('kernels/test_torch.py'), run_vector], suite: 'gpu', env: clean, timeout: 600, is_parallel: false, priority: -1)

deploy = [files('kernels/test_deploy.py'), moejit_command, serve]
test('deploy', python, args: deploy + ['--fake', fake_model], suite: 'fake', env: faked, depends: fakes, timeout: 900)
test('deploy', python, args: deploy, suite: 'gpu', env: clean, timeout: 1800, is_parallel: false, priority: -1)
