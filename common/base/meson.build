library_sources += files('address.cpp', 'descriptor.cpp', 'failure.cpp', 'logger.cpp', 'names.cpp', 'secrets.cpp', 'text.cpp', 'time.cpp')
