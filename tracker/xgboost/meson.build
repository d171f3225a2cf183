library_sources += files('departures.cpp', 'coordinator.cpp', 'launchers.cpp', 'service.cpp', 'wire.cpp')
