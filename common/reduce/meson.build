library_sources += files('reduce.cpp')

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mf16c'],
    'avx512': ['-mavx512bw', '-mavx512dq', '-mavx512vl', '-mf16c'],
  }
endif

# Optimised in every build: otherwise these loops would be most of the time that a debug build spends in a collective.
foreach name, flags : instruction_sets
  library_dependencies += declare_dependency(link_with: static_library(name + '_kernels', 'kernels.cpp',
    cpp_args: flags + ['-DRALLYPOINT_KERNELS=@0@_kernels'.format(name)],
    include_directories: private_includes,
    dependencies: xxhash,
    gnu_symbol_visibility: 'inlineshidden',
    override_options: 'optimization=2',
    pic: true))
endforeach
