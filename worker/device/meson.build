library_sources += files(
  'completion_monitor.cpp',
  'cuda_driver.cpp',
  'device_session.cpp',
  'devices.cpp',
  'gpu.cpp',
  'job_communicators.cpp',
  'nccl_calls.cpp',
  'nccl_communicator.cpp',
  'nccl_library.cpp',
  'nccl_bootstrap.cpp',
  'nccl_thread.cpp',
  'polling.cpp',
  'pinned_buffer.cpp',
  'staging.cpp',
)

# A header rather than a flag, so that changing the option recompiles only nccl_library.cpp.
configure_file(output: 'nccl_option.hpp', configuration: {'RALLYPOINT_NCCL': '"@0@"'.format(get_option('nccl'))})

if get_option('nccl') == 'link'
  nccl = cpp.find_library('nccl', required: false)
  if not nccl.found()
    # PyPI's package has no libnccl.so, so it can only be linked by its full path.
    nccl_package = run_command('python3', '-c', 'import nvidia.nccl as n; print(list(n.__path__)[0])', check: false)
    if nccl_package.returncode() != 0
      error('-Dnccl=link found no NCCL: add its directory to LIBRARY_PATH, or run `pip install nvidia-nccl-cu13`')
    endif
    nccl_directory = nccl_package.stdout().strip() / 'lib'
    nccl = declare_dependency(link_args: [nccl_directory / 'libnccl.so.2', '-Wl,-rpath,' + nccl_directory])
  endif
  library_dependencies += nccl
endif
