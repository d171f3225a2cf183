library_sources += files('worker_config.cpp', 'worker_table.cpp')
