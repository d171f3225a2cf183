executable('puppet', 'puppet.cpp', 'checked_calls.cpp', 'socket_trap.cpp',
  dependencies: [rallypoint, json, threads, cpp.find_library('dl', required: false)],
  override_options: 'optimization=0')
