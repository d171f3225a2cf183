project('fmt', 'cpp', version: '9.1.0')

meson.override_dependency('fmt', declare_dependency(include_directories: include_directories('include', is_system: true)))
