# Filling and comparing buffers would otherwise be most of the time.
model = static_library('model', 'generator.cpp', 'model.cpp', 'program.cpp', 'scripts.cpp',
  include_directories: private_includes, dependencies: fmt, override_options: 'optimization=1')
model_test = executable('model_test', 'model_test.cpp', 'open_call.cpp', 'player.cpp',
  link_with: model, dependencies: thread_jobs)

foreach backend : ['solo', 'in-memory', 'tcp', 'shared-memory', 'hosts']
  test('model ' + backend, model_test, suite: 'threaded', timeout: 300,
    env: {'CONFORMANCE_BACKEND': backend, 'MODEL_SEEDS': get_option('b_sanitize') == 'none' ? '100' : '40'})
endforeach
