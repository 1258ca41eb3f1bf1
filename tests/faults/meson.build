test(
  'limits',
  python,
  args: files('test_limits.py'),
  suite: 'cli',
  env: clean + {'BUILD': meson.project_build_root()},
  depends: [read_expert, executable('match_patterns', 'match_patterns.c', dependencies: internal_dep)],
  timeout: 120,
)

demo = meson.project_source_root() / 'tools/demo'
program = executable('test_threads', 'test_threads.c', dependencies: support_dep, link_with: fake_driver)
test('threads', program, args: demo, suite: 'fake', env: faked, depends: fakes, timeout: 600)
