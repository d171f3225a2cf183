library_sources += files('job.cpp', 'wire.cpp')
