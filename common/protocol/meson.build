library_sources += files('call.cpp', 'diagnosis.cpp', 'frames.cpp', 'handshake.cpp')
