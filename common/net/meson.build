library_sources += files('acceptor.cpp', 'connection.cpp', 'connection_table.cpp', 'dial.cpp',
  'event_loop.cpp', 'interfaces.cpp', 'socket.cpp')
