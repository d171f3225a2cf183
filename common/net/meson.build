library_sources += files('connection.cpp', 'blocking_request.cpp', 'dial.cpp', 'event_loop.cpp', 'interfaces.cpp', 'socket.cpp',
  'connection_table.cpp')
