library_sources += files('admission.cpp', 'arrivals.cpp', 'coordinator.cpp', 'generation.cpp', 'regrouping.cpp',
  'roster.cpp')
