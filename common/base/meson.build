library_sources += files('address.cpp', 'descriptor.cpp', 'failure.cpp', 'log_queue.cpp', 'logger.cpp', 'public_types.cpp', 'secrets.cpp', 'text.cpp', 'time.cpp')
