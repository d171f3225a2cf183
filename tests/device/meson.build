nvidia_headers = declare_dependency(compile_args: cpp.has_header('nccl.h') ? '-DHAVE_NVIDIA_HEADERS' : [])

subdir('stand_in')
