library_sources += files('choice.cpp', 'hierarchy.cpp', 'schedule.cpp')
