foreach name : ['manners', 'pairs']
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: support_dep, link_with: fake_driver)
  test(name, program, suite: 'fake', env: faked, depends: fakes, timeout: 600)
endforeach
