library_sources += files('call_queue.cpp', 'checkpoint.cpp', 'group.cpp', 'group_registry.cpp', 'list_packer.cpp',
  'request_state.cpp', 'thread_pool.cpp', 'worker.cpp', 'worker_leaving.cpp')
lock_free_sources += files('call_log.cpp')
