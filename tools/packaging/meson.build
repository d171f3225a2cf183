foreach part : ['common', 'tracker', 'worker']
  install_subdir(meson.project_source_root() / part / 'include/rallypoint', install_dir: get_option('includedir'))
endforeach

# Spelled out, because Meson would also require the header-only dependencies of whoever uses the library.
static_libraries = ['-lsodium', '-lstdc++', '-lm', '-ldl', '-pthread']
if fmt.type_name() != 'internal'
  static_libraries = ['-lfmt'] + static_libraries
endif

import('pkgconfig').generate(
  name: 'rallypoint',
  description: 'Turns N processes into a group that runs collectives',
  libraries: ['-L${libdir}', '-lrallypoint'],
  libraries_private: static_libraries)

# Meson's cmake module would need CMake itself to be installed.
cmake_directory = get_option('libdir') / 'cmake/rallypoint'
up_to_prefix = []
foreach level : cmake_directory.split('/')
  up_to_prefix += '..'
endforeach
foreach file : ['rallypoint-config.cmake', 'rallypoint-config-version.cmake']
  configure_file(input: file + '.in', output: file, install_dir: cmake_directory, configuration: {
    'version': meson.project_version(),
    'up_to_prefix': '/'.join(up_to_prefix),
    'libdir': get_option('libdir'),
    'includedir': get_option('includedir'),
    'static_libraries': ';'.join(static_libraries),
  })
endforeach

# For the wheel and the jar, which may need only the C and C++ runtimes.
static_fmt = static_library('static_fmt', 'static_fmt.cpp',
  dependencies: fmt.partial_dependency(compile_args: true, includes: true),
  gnu_symbol_visibility: 'inlineshidden',
  build_by_default: false,
  override_options: ['optimization=0'])
self_contained_library = [rallypoint_static, declare_dependency(link_with: static_fmt)]
