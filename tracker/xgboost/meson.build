library_sources += files('error_ports.cpp', 'job.cpp', 'service.cpp', 'wire.cpp')
