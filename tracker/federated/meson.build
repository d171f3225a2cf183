library_sources += files('doorway.cpp', 'federation.cpp', 'federation_status.cpp', 'round.cpp', 'service.cpp')
