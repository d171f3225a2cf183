library_sources += files('collectives.cpp', 'communicator.cpp', 'per_thread.cpp', 'recovery.cpp', 'solo.cpp', 'state.cpp')
