library_sources += files('control_line.cpp', 'linker.cpp', 'peer_channels.cpp', 'tracker_backend.cpp')
