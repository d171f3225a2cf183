library_sources += files('control_line.cpp', 'linker.cpp', 'tracker_backend.cpp')
