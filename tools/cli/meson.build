cli11 = dependency('CLI11')

command = executable('rallypoint',
  'bench.cpp', 'bench_memory.cpp', 'children.cpp', 'command_line.cpp', 'console.cpp', 'environment.cpp', 'job.cpp',
  'json.cpp', 'main.cpp', 'parent.cpp', 'placement.cpp', 'posix.cpp', 'relay.cpp', 'run.cpp', 'schedulers.cpp',
  'serve_tracker.cpp', 'show.cpp', 'shutdown.cpp', 'slurm.cpp', 'supervisor.cpp',
  dependencies: [rallypoint, cli11, dl, fmt, json, threads],
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'))
