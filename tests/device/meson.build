nvidia_headers = declare_dependency(compile_args: cpp.has_header('nccl.h') ? '-DHAVE_NVIDIA_HEADERS' : [])

subdir('stand_in')

gpu_by_name = declare_dependency(
  include_directories: private_includes,
  dependencies: [nvidia_headers, threads, cpp.find_library('dl', required: false)])

executable('wrong_caller', 'wrong_caller.cpp', dependencies: gpu_by_name)

# What run_on_gpu needs from this directory.
alias_target('device_programs',
  executable('device_worker', 'device_worker.cpp', 'sweeps.cpp', dependencies: [gpu_by_name, rallypoint, fmt]),
  executable('device_figures', 'device_figures.cpp', dependencies: [gpu_by_name, rallypoint, fmt]))

test('device_offer', executable('device_offer_test', 'device_offer_test.cpp', dependencies: unit_test))
