library_sources += files('c_tracker.cpp', 'launcher.cpp', 'remote_tracker.cpp', 'tracker.cpp')
