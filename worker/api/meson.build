library_sources += files('argument_checks.cpp', 'c_worker.cpp', 'calls.cpp', 'communicator.cpp',
  'current_communicator.cpp', 'data_layout.cpp', 'info.cpp', 'packed_lists.cpp', 'recovery.cpp', 'request.cpp',
  'subgroups.cpp', 'uneven_call.cpp')
