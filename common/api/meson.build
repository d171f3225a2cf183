library_sources += files('c_calls.cpp')
