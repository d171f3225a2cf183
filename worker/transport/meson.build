library_sources += files('cause_codec.cpp', 'cpus.cpp', 'handover.cpp', 'host_memory.cpp', 'socket_engine.cpp',
  'thread_engine.cpp')
lock_free_sources += files('board.cpp', 'link.cpp', 'linked_team.cpp', 'shared_team.cpp', 'waiter.cpp')
