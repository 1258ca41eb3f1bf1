program = executable('test_manners', 'test_manners.c', dependencies: support_dep, link_with: fake_driver)
test('manners', program, suite: 'fake', env: faked, depends: fakes, timeout: 600)
