src_include = include_directories('.')

subdir('base')
subdir('telemetry')
