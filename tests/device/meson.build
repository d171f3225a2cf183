nvidia_headers = declare_dependency(compile_args: cpp.has_header('nccl.h') ? '-DHAVE_NVIDIA_HEADERS' : [])

subdir('stand_in')

device_program = {'include_directories': include_directories('../..'), 'dependencies': [rallypoint, fmt, threads, nvidia_headers, cpp.find_library('dl', required: false)]}
executable('device_worker', 'device_worker.cpp', 'sweeps.cpp', kwargs: device_program)
executable('device_figures', 'device_figures.cpp', kwargs: device_program)
executable('wrong_caller', 'wrong_caller.cpp',
  include_directories: private_includes,
  dependencies: [threads, nvidia_headers, cpp.find_library('dl', required: false)])

test('device_offer', executable('device_offer_test', 'device_offer_test.cpp', dependencies: unit_test))
