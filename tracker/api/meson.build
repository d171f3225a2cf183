library_sources += files('remote_tracker.cpp', 'tracker.cpp')
