library_sources += files('connection.cpp', 'conversation.cpp', 'dial.cpp', 'event_loop.cpp', 'interfaces.cpp', 'socket.cpp',
  'switchboard.cpp')
