library_sources += files('federated_backend.cpp', 'federated_client.cpp', 'federated_dial_problems.cpp',
  'federated_engine.cpp', 'in_memory_backend.cpp', 'in_memory_job.cpp', 'solo_backend.cpp', 'tracker_backend.cpp')
