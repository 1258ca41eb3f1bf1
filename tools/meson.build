subdir('cli')

moejit_command = executable('moejit', cli_sources, dependencies: internal_dep, install: true)
example_host = executable('example-host', 'examples/host.c', dependencies: moejit_dep)
