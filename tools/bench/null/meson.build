# In a directory of its own, so that LD_LIBRARY_PATH can choose it as the driver.
null_libcuda = shared_library(
  'cuda',
  ['answers.c', 'idle.c'],
  soversion: 1,
  c_args: '-Wno-unused-parameter',
  dependencies: cuda_headers,
)
