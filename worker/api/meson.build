library_sources += files('c_worker.cpp', 'checkpoint.cpp', 'collectives.cpp', 'communicator.cpp', 'info.cpp',
  'current_communicator.cpp', 'data_layout.cpp', 'recovery.cpp', 'communicator_state.cpp')
