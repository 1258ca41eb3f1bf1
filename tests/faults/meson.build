wrapped = []
foreach name : [
  'malloc', 'calloc', 'realloc', 'strdup', 'strndup', 'vasprintf', '__vasprintf_chk',
  'scandir64', 'mmap64', 'munmap', 'pthread_create', 'mj_embedded_templates',
]
  wrapped += '-Wl,--wrap=' + name
endforeach
demo = meson.project_source_root() / 'tools/demo'
gguf = custom_target(
  output: '2-5', # Q4_0, with a router and a shared expert
  command: [python, '-B', files('../fuzz/seeds/gguf.py'), '@OUTDIR@'],
  build_by_default: true,
)
program = executable(
  'test_failures',
  'test_failures.c',
  'injector.c',
  link_args: wrapped,
  dependencies: support_dep,
  link_with: fake_driver,
)
test('failures', program, args: [demo, gguf], suite: 'fake', env: faked, depends: fakes, timeout: 600)

program = executable('test_threads', 'test_threads.c', dependencies: support_dep, link_with: fake_driver)
test('threads', program, args: demo, suite: 'fake', env: faked, depends: fakes, timeout: 600)

program = executable('test_host_settings', 'test_host_settings.c', dependencies: support_dep, link_with: fake_driver)
test('host_settings', program, suite: 'fake', env: faked, depends: fakes, timeout: 600)

foreach name : ['released', 'targets', 'user_text']
  test(
    name,
    python,
    args: files('test_@0@.py'.format(name)),
    suite: 'cli',
    env: clean + {'BUILD': meson.project_build_root()},
    depends: [fakes, moejit_command, serve],
    timeout: 300,
  )
endforeach

program = executable('gpu_hosts', '../kernels/test_hosts.c', dependencies: support_dep)
test('hosts', program, suite: 'gpu', env: clean, timeout: 1800, is_parallel: false, priority: -1)
test('hosts', program, suite: 'fake', env: faked, depends: fakes, timeout: 900)
