library_sources += files('tracker_config.cpp', 'tracker_table.cpp')
