library_sources += files('departures.cpp', 'error_ports.cpp', 'coordinator.cpp', 'launchers.cpp', 'service.cpp', 'wire.cpp')
