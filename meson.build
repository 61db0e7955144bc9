project(
  'vrampool',
  'c',
  version: '0.8.0',
  license: 'MIT',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wvla', language: 'c')
add_project_arguments('-DVRAMPOOL_VERSION="@0@"'.format(meson.project_version()), language: 'c')
if get_option('optimization') == '0' or get_option('b_sanitize') != 'none'
  add_project_arguments('-DVRAMPOOL_CHECKED', language: 'c')
endif

cuda_include = run_command('tools/cuda-include', check: false).stdout().strip()
if cuda_include == ''
  error('found no cuda.h of CUDA 13.0 or later: run tools/setup --light, or set CUDA_HOME')
endif
summary('CUDA headers', cuda_include)
cuda_headers = declare_dependency(compile_args: ['-isystem', cuda_include])
threads = dependency('threads')

# A build directory that is copied to a GPU machine still knows what it was built from.
vcs_tag(
  input: 'tools/commit.in',
  output: 'commit',
  command: ['git', 'describe', '--always', '--dirty'],
  fallback: 'unknown',
)

subdir('include')
subdir('src')
subdir('tools/simulator')
subdir('tools/cli')
if get_option('tests')
  subdir('tools/simulator/test')
  subdir('test/support')
  subdir('tools/bench')
  subdir('test/gpu')
  subdir('test/integration')
  subdir('test/unit')
endif
