library_sources += files('departures.cpp', 'error_ports.cpp', 'job.cpp', 'launchers.cpp', 'service.cpp', 'wire.cpp')
