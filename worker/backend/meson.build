library_sources += files('allgatherv_sizes.cpp', 'federated_backend.cpp', 'federated_client.cpp',
  'federated_dial_problems.cpp', 'in_memory_backend.cpp', 'in_memory_group.cpp', 'solo_backend.cpp',
  'tracker_backend.cpp')
lock_free_sources += files('call_log.cpp')
