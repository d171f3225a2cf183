replay = static_library('replay', 'replay.cpp', override_options: 'optimization=0')

foreach target : ['frames', 'http', 'peer', 'settings']
  test('fuzz_' + target,
    executable('replay_' + target, target + '.cpp',
      link_with: replay, dependencies: rallypoint_internals, override_options: 'optimization=0'),
    args: meson.current_source_dir() / 'corpus' / target)
endforeach
