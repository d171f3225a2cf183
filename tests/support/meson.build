doctest = dependency('doctest', required: false, allow_fallback: false)
if not doctest.found()
  doctest = cpp.has_header('doctest/doctest.h') ? declare_dependency() : dependency('doctest')
endif

unit_test = declare_dependency(
  link_with: static_library('doctest_main', 'doctest_main.cpp', dependencies: doctest, override_options: 'optimization=0'),
  compile_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
  dependencies: [doctest, rallypoint_internals])

foreach kernel : ['no_ipv6', 'no_tcp_counts']
  shared_module(kernel, kernel + '.c', c_args: '-D_GNU_SOURCE', override_options: 'b_sanitize=none')
endforeach
