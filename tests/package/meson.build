test(
  'abi',
  python,
  args: files('abi.py'),
  suite: 'cpu',
  env: {'BUILD': meson.project_build_root()},
  depends: [libmoejit, libcheckpoint],
)
