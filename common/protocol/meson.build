library_sources += files('call.cpp', 'diagnosis.cpp')
