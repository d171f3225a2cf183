library_sources += files('front_door.cpp', 'listeners.cpp', 'native_service.cpp', 'state_file.cpp', 'wait_log.cpp')
