subdir('null')

bench_job = executable(
  'bench-job',
  ['job/launches.c', 'job/main.c', 'job/probes.c', 'job/tensors.c'],
  dependencies: test_support,
)
