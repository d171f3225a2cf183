library_sources += files('choice.cpp', 'hierarchy.cpp', 'schedule.cpp', 'wide_block.cpp')
