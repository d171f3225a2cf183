library_sources += files('admission.cpp', 'arrivals.cpp', 'coordinator.cpp', 'departures.cpp', 'generation.cpp',
  'inquiry.cpp', 'launchers.cpp', 'recovery.cpp', 'resumption.cpp', 'roster.cpp')
