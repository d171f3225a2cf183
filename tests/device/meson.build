nvidia_headers = declare_dependency(compile_args: cpp.has_header('nccl.h') ? '-DHAVE_NVIDIA_HEADERS' : [])

subdir('stand_in')

gpu_by_name = declare_dependency(
  include_directories: private_includes,
  dependencies: [nvidia_headers, threads, cpp.find_library('dl', required: false)])

executable('wrong_caller', 'wrong_caller.cpp', dependencies: gpu_by_name)
executable('device_figures', 'device_figures.cpp', dependencies: [gpu_by_name, rallypoint, fmt])
device_worker = executable('device_worker', 'buffers.cpp', 'device_worker.cpp', 'sweeps.cpp',
  dependencies: [gpu_by_name, rallypoint, fmt])

foreach backend : ['in-memory', 'in-memory-nccl']
  test('devices ' + backend, device_worker,
    args: ['threads=3', 'collectives=100', 'burst=100', 'list=3', '@21.allreduce', '@01.allreduce', 'per_thread', 'allreduce'],
    env: stand_in_environment + {'RALLYPOINT_BACKEND': backend},
    depends: nccl_stand_in,
    suite: 'threaded')
endforeach

test('device_verdicts',
  executable('device_verdicts_test', 'device_mismatch_test.cpp', 'device_offer_test.cpp', dependencies: unit_test))
