library_sources += files('backend.cpp', 'server_link.cpp')
