doctest = dependency('doctest', required: false, allow_fallback: false)
if not doctest.found()
  doctest = cpp.has_header('doctest/doctest.h') ? declare_dependency() : dependency('doctest')
endif

unit_test = declare_dependency(
  link_with: static_library('doctest_main', 'doctest_main.cpp', dependencies: doctest, override_options: 'optimization=0'),
  compile_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
  dependencies: [doctest, rallypoint_internals])
