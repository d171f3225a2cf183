library_sources += files('cause_codec.cpp', 'cpus.cpp', 'in_memory_engine.cpp', 'shm/fd_passing.cpp',
  'shm/host_memory.cpp', 'socket_engine.cpp', 'solo_engine.cpp')
lock_free_sources += files('shm/ring_pipe.cpp', 'shm/shm_exchange.cpp', 'shm/shm_shuffler.cpp', 'shm/shm_team.cpp',
  'tcp/link.cpp', 'tcp/pieces.cpp', 'tcp/streams.cpp', 'tcp/tcp_pipe.cpp', 'tcp/tcp_shuffler.cpp', 'tcp/tcp_team.cpp',
  'waiter.cpp')
