library_sources += files('c_worker.cpp', 'collectives.cpp', 'communicator.cpp', 'info.cpp', 'per_thread.cpp', 'recovery.cpp', 'solo.cpp', 'state.cpp')
