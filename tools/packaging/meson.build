foreach part : ['common', 'tracker', 'worker']
  install_subdir(meson.project_source_root() / part / 'include/rallypoint', install_dir: get_option('includedir'))
endforeach

# Spelled out, because Meson would also require the header-only dependencies of whoever uses the library.
static_libraries = ['-lsodium', '-lstdc++', '-lm', '-ldl', '-pthread']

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
