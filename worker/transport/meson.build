library_sources += files(
  'board.cpp',
  'cause_codec.cpp',
  'cpus.cpp',
  'host_memory.cpp',
  'link.cpp',
  'linked_team.cpp',
  'shared_team.cpp',
  'socket_engine.cpp',
  'thread_engine.cpp',
  'waiter.cpp')
