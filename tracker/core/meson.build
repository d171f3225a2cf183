library_sources += files('admission.cpp', 'arrivals.cpp', 'coordinator.cpp', 'departures.cpp', 'generation.cpp',
  'inquiry.cpp', 'launchers.cpp', 'regrouping.cpp', 'resumption.cpp', 'roster.cpp')
