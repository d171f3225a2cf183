cuda_stand_in = shared_library('cuda', 'cuda.cpp', 'machine.cpp',
  include_directories: private_includes,
  dependencies: [nvidia_headers, threads],
  soversion: '1')

# An exported C++ symbol can make a library impossible to unload, and so to catch a caller who tries.
nccl_stand_in = shared_library('nccl_stand_in', 'communicator.cpp', 'hub.cpp', 'nccl.cpp', 'operation.cpp',
  include_directories: private_includes,
  dependencies: [nvidia_headers, threads],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'nccl.map',
  link_with: cuda_stand_in)

shared_library('incomplete_nccl', 'incomplete_nccl.c')

stand_in_environment = {
  'LD_LIBRARY_PATH': meson.current_build_dir(),
  'RALLYPOINT_NCCL_PATH': nccl_stand_in.full_path(),
}
