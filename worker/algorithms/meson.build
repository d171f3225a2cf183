library_sources += files('allgatherv_sizes.cpp', 'block_calls.cpp',
  'choice.cpp', 'hierarchy.cpp', 'schedule.cpp', 'wide_block.cpp')
