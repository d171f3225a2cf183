library_sources += files('session.cpp', 'session_line.cpp')
