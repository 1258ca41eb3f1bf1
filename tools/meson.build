cli_sources = files(
  'cli/bench.c',
  'cli/bench_cell.c',
  'cli/bench_check.c',
  'cli/bench_costs.c',
  'cli/bench_layer.c',
  'cli/context.c',
  'cli/dump.c',
  'cli/flags.c',
  'cli/info.c',
  'cli/main.c',
  'cli/run.c',
  'cli/run_gpu.c',
  'cli/run_host.c',
  'cli/shape.c',
  'cli/warm.c',
)

moejit_command = executable('moejit', cli_sources, dependencies: internal_dep, install: true)
example_host = executable('example-host', 'examples/host.c', dependencies: moejit_dep)
