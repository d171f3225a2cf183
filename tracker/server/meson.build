library_sources += files('port_demux.cpp', 'listeners.cpp', 'native_service.cpp', 'state_file.cpp', 'long_wait_log.cpp')
