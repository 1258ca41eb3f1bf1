install_subdir(
  'moejit',
  install_dir: get_option('includedir'),
  exclude_files: get_option('checkpoint') ? [] : ['checkpoint.h'],
)
