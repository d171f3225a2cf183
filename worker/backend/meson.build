library_sources += files('call_log.cpp')
