test(
  'limits',
  python,
  args: files('test_limits.py'),
  suite: 'cli',
  env: clean + {'BUILD': meson.project_build_root()},
  depends: [read_expert, executable('match_patterns', 'match_patterns.c', dependencies: internal_dep)],
  timeout: 120,
)
