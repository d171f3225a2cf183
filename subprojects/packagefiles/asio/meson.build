project('asio', 'cpp', version: '1.24.0')

meson.override_dependency('asio', declare_dependency(include_directories: include_directories('include', is_system: true)))
