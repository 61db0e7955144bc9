# A driver with entry points that the library does not know. It has a directory of its own because
# it has the simulator's name. Where a symbol is defined twice, the first wins.
future_entries = static_library('future_entries', 'driver.c', dependencies: cuda_headers)
future_driver = shared_library(
  'cuda',
  objects: [
    future_entries.extract_all_objects(recursive: false),
    sim_libcuda.extract_all_objects(recursive: true),
  ],
  soversion: '1',
  dependencies: threads,
  link_args: ['-Wl,-Bsymbolic', '-Wl,-z,nodelete', '-Wl,--allow-multiple-definition'],
)
future_plugin = shared_library('future_plugin', 'plugin.c', link_with: future_driver)

# Meson puts a library that a test depends on first in LD_LIBRARY_PATH, which would make every case
# run on this driver. Tests depend on this file instead.
future_built = custom_target(
  'future-built',
  output: 'built',
  command: ['touch', '@OUTPUT@'],
  depends: [future_driver, future_plugin],
)
