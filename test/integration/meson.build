subdir('future')

libdl = cc.find_library('dl')
integration_include = include_directories('fixtures', 'future', 'harness')

# Two copies under different names, as when a wheel brings its own.
rdma_mocks = []
foreach name : ['ibverbs-mock', 'ibverbs-private']
  rdma_mocks += shared_library(
    name,
    'fixtures/rdma.c',
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'fixtures/rdma.map',
  )
endforeach

integration_fixtures = [
  future_built,
  shared_library('caller', 'fixtures/caller.c', dependencies: [test_support, libdl]),
  shared_library('decoy', 'fixtures/decoy.c'),
  shared_library(
    'layer',
    'fixtures/layer.c',
    dependencies: libdl,
    link_args: '-Wl,--enable-new-dtags',
    build_rpath: '$ORIGIN/private',
  ),
  rdma_mocks,
  shared_library('rdma-user', 'fixtures/rdma_user.c', link_with: rdma_mocks[1]),
  shared_library('tripwire', 'fixtures/tripwire.c', dependencies: libdl),
  executable(
    'lazy-program',
    'fixtures/lazy_program.c',
    dependencies: cuda_headers,
    link_with: shared_library('lazy', 'fixtures/lazy_stub.c', dependencies: [cuda_headers, libdl]),
  ),
  executable(
    'old-program',
    'fixtures/old_program.c',
    dependencies: [cuda_headers, libdl],
    link_args: '-nostartfiles',
    override_options: ['b_sanitize=none', 'b_coverage=false'],
  ),
]

# The linker takes only what each suite uses, which keeps the driver out of the loader's.
integration_harness = declare_dependency(
  link_with: static_library(
    'harness',
    files(
      'harness/allocators.c',
      'harness/events.c',
      'harness/handles.c',
      'harness/holdings.c',
      'harness/job.c',
      'harness/json.c',
      'harness/layers.c',
      'harness/lender.c',
      'harness/mirror.c',
      'harness/operator.c',
      'harness/parking.c',
      'harness/marking.c',
      'harness/picking.c',
      'harness/process.c',
      'harness/rank.c',
      'harness/sandbox.c',
    ),
    dependencies: test_support,
  ),
  include_directories: integration_include,
  dependencies: [test_support, libdl],
)

integration = executable(
  'integration',
  files(
    'cases/api.c',
    'cases/backlog.c',
    'cases/beside_capture.c',
    'cases/binding.c',
    'cases/budget.c',
    'cases/bytes.c',
    'cases/capture.c',
    'cases/contexts.c',
    'cases/drains.c',
    'cases/dax.c',
    'cases/endurance.c',
    'cases/engines.c',
    'cases/fabric.c',
    'cases/fabric_trouble.c',
    'cases/failures.c',
    'cases/faults.c',
    'cases/fork.c',
    'cases/frees.c',
    'cases/future.c',
    'cases/handover.c',
    'cases/heat.c',
    'cases/insist.c',
    'cases/ipc.c',
    'cases/ipc_trouble.c',
    'cases/learning.c',
    'cases/limits.c',
    'cases/log.c',
    'cases/main.c',
    'cases/manners.c',
    'cases/moves.c',
    'cases/named_pools.c',
    'cases/nodes.c',
    'cases/paging.c',
    'cases/parking.c',
    'cases/parking_early.c',
    'cases/parking_races.c',
    'cases/parking_store.c',
    'cases/peers.c',
    'cases/pinning.c',
    'cases/placement.c',
    'cases/pool_order.c',
    'cases/pools.c',
    'cases/queries.c',
    'cases/ranks_budget.c',
    'cases/random.c',
    'cases/ranks.c',
    'cases/rdma.c',
    'cases/refusal.c',
    'cases/room.c',
    'cases/routes.c',
    'cases/samples.c',
    'cases/shortages.c',
    'cases/size.c',
    'cases/stacks.c',
    'cases/staged_allocators.c',
    'cases/spreading.c',
    'cases/staging.c',
    'cases/staging_trouble.c',
    'cases/stalls.c',
    'cases/status.c',
    'cases/stress.c',
    'cases/tables.c',
    'cases/teardown.c',
    'cases/tuning.c',
    'cases/twin_bars.c',
    'cases/twins.c',
    'cases/vmm.c',
    'cases/vmm_failures.c',
    'cases/vmm_sharing.c',
  ),
  include_directories: public_include,
  dependencies: integration_harness,
)

loader_tests = executable(
  'loading',
  files(
    'loader/binary.c',
    'loader/bystander.c',
    'loader/lookup.c',
    'loader/main.c',
    'loader/nvidia.c',
    'loader/object.c',
    'loader/widths.c',
  ),
  include_directories: src_include,
  dependencies: integration_harness,
)

downloads = meson.project_source_root() / '.deps'
test(
  'integration',
  integration,
  args: ['--jobs', '4'],
  env: simulator_env + {'TEST_PROMTOOL': downloads / 'prometheus/bin/promtool'},
  depends: [integration_fixtures, libvrampool, sim_standins, vrampool_cli],
  suite: 'integration',
  timeout: 600,
)

test(
  'loading',
  loader_tests,
  env: {
    'TEST_CUDA_HEADER': cuda_include / 'cuda.h',
    'TEST_NVIDIA_DRIVER': downloads / 'driver/cuda-compat/libcuda.so.1',
    'TEST_OLD_GLIBC': downloads / 'old-glibc/x86_64-conda-linux-gnu/sysroot',
  },
  depends: [integration_fixtures, libvrampool, sim_libcuda],
  suite: 'integration',
  timeout: 120,
)
