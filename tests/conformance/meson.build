reference = static_library('reference', 'reference.cpp', include_directories: private_includes,
  override_options: 'optimization=1')

test('kernels', executable('kernels_test', 'kernels_test.cpp', link_with: reference, dependencies: unit_test))
test('in_memory', executable('in_memory_test', 'in_memory_test.cpp', dependencies: unit_test), suite: 'threaded')

conformance = executable('conformance_test', 'failures_test.cpp', 'job.cpp', 'layouts_test.cpp', 'results_test.cpp',
  link_with: reference, dependencies: unit_test)

test('conformance solo', conformance, args: '--test-suite-exclude=several ranks', env: {'CONFORMANCE_BACKEND': 'solo'})

foreach backend : ['in-memory', 'tcp', 'shared-memory'] + (has_federated ? ['federated'] : [])
  variables = {'CONFORMANCE_BACKEND': backend}
  # gRPC is not built for ThreadSanitizer, which would take its synchronisation for races.
  options = {'suite': backend == 'federated' ? [] : 'threaded', 'timeout': 600, 'depends': [nccl_stand_in]}
  if backend == 'federated'
    variables += {'RALLYPOINT_FEDERATED_PLUGIN': federated_plugin.full_path()}
    options += {'depends': [nccl_stand_in, federated_plugin]}
  endif
  test('conformance ' + backend, conformance, env: variables, kwargs: options)
  if backend != 'tcp'
    test('conformance ' + backend + ' on devices', conformance, args: '--test-suite-exclude=several ranks',
      env: variables + stand_in_environment + {'CONFORMANCE_DEVICE': '1'}, kwargs: options)
  endif
endforeach
