checkpoint_sources += files('activation.c', 'quirks.c', 'routing.c', 'settings.c', 'sizes.c', 'table.c')
