library_sources += files('c_tracker.cpp', 'remote_tracker.cpp', 'tracker.cpp')
