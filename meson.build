project(
  'vrampool',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wvla', language: 'c')
add_project_arguments('-DVRAMPOOL_VERSION="@0@"'.format(meson.project_version()), language: 'c')

cuda_headers = declare_dependency(compile_args: ['-isystem', '/usr/local/cuda/include'])
threads = dependency('threads')

subdir('src')
subdir('tools/simulator')
subdir('tools/cli')
subdir('test/support')
subdir('tools/bench')
subdir('test/gpu')
subdir('test/integration')
subdir('test/unit')
