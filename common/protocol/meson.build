library_sources += files('group_identity.cpp', 'rank_list.cpp',
  'attendance.cpp', 'call.cpp', 'diagnosis.cpp', 'frames.cpp', 'handshake.cpp')
