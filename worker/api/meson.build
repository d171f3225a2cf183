library_sources += files('c_worker.cpp', 'checkpoint.cpp', 'collectives.cpp', 'communicator.cpp', 'info.cpp',
  'layouts.cpp', 'per_thread.cpp', 'recovery.cpp', 'communicator_state.cpp')
