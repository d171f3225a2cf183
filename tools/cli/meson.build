cli11 = dependency('CLI11')

command = executable('rallypoint',
  'bench.cpp', 'bench_memory.cpp', 'children.cpp', 'command_line.cpp', 'console.cpp', 'environment.cpp', 'tracker_handle.cpp',
  'job_file.cpp', 'json.cpp', 'last_lines.cpp', 'main.cpp', 'node_zero.cpp', 'python_parent.cpp', 'node_layout.cpp', 'posix.cpp',
  'output_relay.cpp', 'run.cpp', 'schedulers.cpp', 'serve_tracker.cpp', 'status_and_info.cpp', 'shutdown.cpp', 'slurm.cpp',
  'standard_input.cpp', 'supervisor.cpp', 'workers.cpp',
  dependencies: [rallypoint, cli11, dl, fmt, json, threads],
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'))
