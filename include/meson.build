install_subdir(
  'moejit',
  install_dir: get_option('includedir'),
  exclude_files: has_checkpoint ? [] : ['block.h', 'checkpoint.h', 'checkpoint_reentrant.h'],
)
