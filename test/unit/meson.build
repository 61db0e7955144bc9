fuzz_sources = files('../../src/driver/uvm_queue.c', 'fuzz_uvm_queue.c')

fabric_fuzz_sources = fabric_sources + files('../../tools/cli/lend_book.c', 'fuzz_fabric.c')
log_fuzz_sources = report_sources + files('fuzz_log.c')

store_test_sources = store_sources + files('../../src/driver/loader.c', 'store_support.c')

schedule_sources = files(
  '../../src/policy/loop.c',
  '../../src/policy/absences.c',
  '../../src/policy/carriage.c',
  '../../src/policy/price.c',
  '../../src/policy/rush.c',
  '../../src/policy/schedule.c',
  '../../src/policy/verdict.c',
)

# Each is NAME.c here, with the sources that it tests beyond src/base.
unit_tests = {
  'advice': [report_sources, report_page, files('report_support.c')],
  'arguments': files(
    '../../src/base/roster.c',
    '../../src/driver/driver.c',
    '../../src/driver/kernel.c',
    '../../src/driver/leftovers.c',
    '../../src/driver/loader.c',
    '../../src/driver/memory.c',
    '../../src/heap/index.c',
    '../../src/sampler/layouts.c',
    '../../src/sampler/uses.c',
  ),
  'blocks': files(
    '../../src/heap/index.c',
    '../../src/sampler/blocks.c',
    '../../src/sampler/uses.c',
  ),
  'contest': files('../../src/policy/contest.c', '../../src/policy/verdict.c'),
  'draft': schedule_sources + files(
    '../../src/heap/index.c',
    '../../src/sampler/draft.c',
    '../../src/sampler/script.c',
  ),
  'fabric': fabric_fuzz_sources,
  'forecast': policy_sources,
  'habits': files('../../src/policy/traffic.c', '../../src/sampler/habits.c'),
  'idling': files('../../src/policy/idling.c'),
  'ledger': files('../../src/tiers/ledger.c'),
  'pool_bell': files('../../src/tiers/ledger.c', '../../src/tiers/pool_bell.c'),
  'log': telemetry_sources,
  'machine': files('../../src/tiers/machine.c'),
  'operands': files(
    '../../src/heap/index.c',
    '../../src/sampler/operands.c',
    '../../src/sampler/uses.c',
  ),
  'option_fuzz': files('fuzz_options.c'),
  'numa_layout': files(
    '../../src/tiers/dax_store.c',
    '../../src/tiers/machine.c',
    '../../src/tiers/numa_layout.c',
  ),
  'options': [],
  'policy': policy_sources,
  'pool': pool_sources + files('fuzz_pool.c'),
  'recurrence': files('../../src/policy/recurrence.c'),
  'report': [log_fuzz_sources, report_page, files('report_support.c')],
  'schedule': schedule_sources,
  'scout': policy_sources,
  'script': files('../../src/heap/index.c', '../../src/sampler/script.c'),
  'size': [],
  'status_text': files(
    '../../src/telemetry/board.c',
    '../../src/telemetry/counters.c',
    '../../src/telemetry/record.c',
    '../../tools/cli/report/words.c',
    '../../tools/cli/status_census.c',
    '../../tools/cli/status_rates.c',
    '../../tools/cli/status_text.c',
  ),
  'store_directory': store_test_sources,
  'store_redis': store_test_sources,
  'store_setting': [],
  'tier_setting': [],
  'trial': policy_sources,
  'usage': policy_sources,
  'uses': files('../../src/heap/index.c', '../../src/sampler/uses.c'),
  'uvm_queue': fuzz_sources,
  'watch': policy_sources,
}

unit_dependencies = [
  dependency('criterion', required: get_option('unit_tests'), disabler: true),
  dependency('jansson', required: get_option('unit_tests'), disabler: true),
  cc.find_library('dl'),
  cc.find_library('m'),
  cuda_headers,
  threads,
  declare_dependency(
    include_directories: [src_include, report_include],
    compile_args: [
      '-DDOCS_DIRECTORY="@0@"'.format(meson.project_source_root() / 'docs'),
      '-DLOGS_DIRECTORY="@0@"'.format(meson.current_source_dir() / 'logs'),
      '-fsanitize=undefined',
      '-fno-sanitize-recover=all',
    ],
    link_args: '-fsanitize=undefined',
  ),
]

unit_support = static_library('support', 'support.c', base_sources, dependencies: unit_dependencies)

foreach name, sources : unit_tests
  program = executable(name, name + '.c', sources, link_with: unit_support, dependencies: unit_dependencies)
  test(name, program, args: '--tap=-', protocol: 'tap', suite: 'unit', timeout: 120)
endforeach

checked_locks = executable(
  'lock',
  ['lock.c', base_sources],
  c_args: '-DVRAMPOOL_CHECKED',
  dependencies: unit_dependencies,
)
test('lock', checked_locks, args: '--tap=-', protocol: 'tap', suite: 'unit', timeout: 120)

# To fuzz for longer: ninja test/unit/fuzz-NAME, and run that. It needs clang's libFuzzer.
clang = find_program('clang', 'clang-14', required: false, disabler: true)
fuzzers = {
  'fuzz-fabric': fabric_fuzz_sources + base_sources,
  'fuzz-log': log_fuzz_sources + base_sources,
  'fuzz-options': files('fuzz_options.c') + base_sources,
  'fuzz-pool': unit_tests['pool'] + base_sources,
  'fuzz-uvm-queue': fuzz_sources,
}
foreach name, sources : fuzzers
  custom_target(
    name,
    input: sources,
    output: name,
    depends: report_page,
    command: [
      [clang, '-g', '-O1', '-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all'],
      ['-D_GNU_SOURCE', '-isystem', cuda_include],
      ['-I', meson.project_source_root() / 'tools/cli/report'],
      ['-I', meson.project_build_root() / 'tools/cli/report'],
      ['-I', meson.project_source_root() / 'src', '@INPUT@', '-o', '@OUTPUT@'],
    ],
  )
endforeach

test('report-command', find_program('report-command'), args: vrampool_cli, suite: 'unit', timeout: 300)

subdir('faulty')

foreach name : ['doctor', 'launcher', 'pool-command']
  test(
    name,
    find_program(name),
    args: meson.project_build_root(),
    depends: [faulty_driver, vrampool_cli, libvrampool, sim_libcuda, sim_standins],
    protocol: 'tap',
    suite: 'unit',
    timeout: 120,
  )
endforeach
