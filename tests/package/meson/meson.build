project('host', 'c')

executable('meson', 'host.c', dependencies: dependency('moejit', version: '>= 0.1'))
executable('count-meson', 'count_experts.c', dependencies: dependency('moejit-checkpoint'))
