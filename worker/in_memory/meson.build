library_sources += files('backend.cpp', 'group.cpp')
