match_patterns = executable('match_patterns', 'match_patterns.c', dependencies: internal_dep)
imply_format = executable('imply_format', 'imply_format.c', dependencies: internal_dep)

foreach name : ['accounting', 'architectures', 'files', 'implied', 'integers', 'limits', 'patterns', 'quantization', 'reading', 'stacks']
  test(
    name,
    python,
    args: files('test_@0@.py'.format(name)),
    suite: 'cli',
    env: clean + {'BUILD': meson.project_build_root(), 'SANITIZE': get_option('b_sanitize')},
    depends: [fakes, imply_format, match_patterns, moejit_command, read_expert],
    timeout: 300,
  )
endforeach
