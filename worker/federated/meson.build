library_sources += files('backend.cpp', 'dial_problems.cpp', 'server_link.cpp')
