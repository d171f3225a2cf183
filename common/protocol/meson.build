library_sources += files('attendance.cpp', 'call.cpp', 'diagnosis.cpp', 'frames.cpp', 'handshake.cpp')
