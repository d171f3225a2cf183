library_sources += files('federation.cpp', 'federation_status.cpp', 'round.cpp', 'service.cpp')
