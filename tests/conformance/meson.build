reference = static_library('reference', 'reference.cpp', include_directories: private_includes,
  override_options: 'optimization=1')

test('kernels', executable('kernels_test', 'kernels_test.cpp', link_with: reference, dependencies: unit_test))
