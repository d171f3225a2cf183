project('fmt', 'cpp', version: '9.1.0')

headers = include_directories('include', is_system: true)
library = static_library('fmt', 'src/format.cc', 'src/os.cc',
  include_directories: headers, gnu_symbol_visibility: 'inlineshidden', pic: true)
meson.override_dependency('fmt', declare_dependency(include_directories: headers, link_with: library))
