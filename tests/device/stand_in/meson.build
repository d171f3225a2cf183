cuda_stand_in = shared_library('cuda', 'cuda.cpp', 'machine.cpp',
  include_directories: private_includes,
  dependencies: [nvidia_headers, threads],
  soversion: '1')

nccl_stand_in = shared_library('nccl_stand_in', 'communicator.cpp', 'hub.cpp', 'nccl.cpp', 'operation.cpp',
  include_directories: private_includes,
  dependencies: [nvidia_headers, threads],
  link_with: cuda_stand_in)

shared_library('incomplete_nccl', 'incomplete_nccl.cpp')

stand_in_environment = {
  'LD_LIBRARY_PATH': meson.current_build_dir(),
  'RALLYPOINT_NCCL_PATH': nccl_stand_in.full_path(),
}
