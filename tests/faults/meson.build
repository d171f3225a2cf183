executable('puppet', 'puppet.cpp', 'checked_calls.cpp', 'group_commands.cpp', 'guarded_call.cpp', 'socket_trap.cpp',
  'speech.cpp',
  dependencies: [rallypoint, json, threads, cpp.find_library('dl', required: false)],
  override_options: 'optimization=0')
