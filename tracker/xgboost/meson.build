library_sources += files('coordinator_departures.cpp', 'coordinator.cpp', 'launchers.cpp', 'service.cpp', 'wire.cpp')
