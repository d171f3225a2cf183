reference = static_library('reference', 'reference.cpp', include_directories: private_includes,
  override_options: 'optimization=1')

test('kernels', executable('kernels_test', 'kernels_test.cpp', link_with: reference, dependencies: unit_test))
test('in_memory', executable('in_memory_test', 'in_memory_test.cpp', dependencies: unit_test), suite: 'threaded')

thread_jobs = declare_dependency(
  link_whole: static_library('thread_jobs', 'job.cpp', 'pretend_host.cpp',
    dependencies: unit_test.partial_dependency(compile_args: true, includes: true)),
  link_args: '-Wl,--wrap=stat64',
  dependencies: unit_test)

conformance = executable('conformance_test', 'failures_test.cpp', 'layouts_test.cpp', 'results_test.cpp',
  link_with: reference, dependencies: thread_jobs)
groups = executable('groups_test', 'bad_input_test.cpp', 'costs_test.cpp', 'endings_test.cpp', 'groups_test.cpp', 'messages_test.cpp',
  'requests_test.cpp', 'rooted_test.cpp', link_with: reference, dependencies: thread_jobs)

test('conformance solo', conformance, args: '--test-suite-exclude=several ranks', env: {'CONFORMANCE_BACKEND': 'solo'})
test('groups solo', groups, args: '--test-suite-exclude=several ranks', env: {'CONFORMANCE_BACKEND': 'solo'}, timeout: 300)
test('groups hosts', groups, env: {'CONFORMANCE_BACKEND': 'hosts'}, suite: 'threaded', timeout: 600)

foreach backend : ['in-memory', 'tcp', 'shared-memory'] + (has_federated ? ['federated'] : [])
  variables = {'CONFORMANCE_BACKEND': backend}
  # gRPC is not built for ThreadSanitizer, which would take its synchronisation for races.
  options = {'suite': backend == 'federated' ? [] : 'threaded', 'timeout': 600, 'depends': [nccl_stand_in]}
  if backend == 'federated'
    variables += {'RALLYPOINT_FEDERATED_PLUGIN': federated_plugin.full_path()}
    options += {'depends': [nccl_stand_in, federated_plugin]}
  endif
  test('conformance ' + backend, conformance, env: variables, kwargs: options)
  test('groups ' + backend, groups, env: variables, kwargs: options)
  if backend != 'tcp'
    test('conformance ' + backend + ' on devices', conformance, args: '--test-suite-exclude=several ranks',
      env: variables + stand_in_environment + {'CONFORMANCE_DEVICE': '1'}, kwargs: options)
  endif
endforeach
