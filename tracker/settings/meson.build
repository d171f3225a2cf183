library_sources += files('tracker_config.cpp', 'tracker_table.cpp')
library_sources += files('../api/c_tracker.cpp')
