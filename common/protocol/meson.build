library_sources += files('activity.cpp', 'attendance.cpp', 'call.cpp', 'diagnosis.cpp', 'diagnosis_messages.cpp',
  'diagnosis_timeout.cpp', 'frames.cpp', 'group_identity.cpp', 'group_view.cpp', 'handshake.cpp', 'rank_list.cpp',
  'stacks.cpp', 'wait_graph.cpp')
