match_patterns = executable('match_patterns', 'match_patterns.c', dependencies: internal_dep)
imply_format = executable('imply_format', 'imply_format.c', dependencies: internal_dep)
run_block = executable('run_block', 'run_block.c', dependencies: internal_dep)

foreach name : ['accounting', 'architectures', 'blocks', 'files', 'implied', 'integers', 'limits', 'patterns', 'quantization', 'reading', 'stacks']
  test(
    name,
    python,
    args: files('test_@0@.py'.format(name)),
    suite: 'cli',
    env: clean + {'BUILD': meson.project_build_root(), 'SANITIZE': get_option('b_sanitize')},
    depends: [fakes, imply_format, match_patterns, moejit_command, read_expert, run_block],
    timeout: 300,
  )
endforeach

program = executable('test_loaded_block', 'test_loaded_block.c', dependencies: support_dep, link_with: fake_driver)
test('loaded_block', program, args: meson.project_source_root() / 'tools/demo', suite: 'fake', env: faked, depends: fakes)
