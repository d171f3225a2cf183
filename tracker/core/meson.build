library_sources += files('admission.cpp', 'coordinator_arrivals.cpp', 'coordinator.cpp', 'coordinator_departures.cpp', 'generation.cpp',
  'inquiry.cpp', 'launchers.cpp', 'coordinator_recovery.cpp', 'resumption.cpp', 'roster.cpp')
