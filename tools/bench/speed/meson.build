# tools/bench/run links measure.cpp with the peers' libraries, which this build knows nothing of.
executable('with_rallypoint', 'measure.cpp', 'with_rallypoint.cpp', dependencies: [rallypoint, threads],
  build_by_default: false)
executable('measure_requests', 'measure_requests.cpp', dependencies: [rallypoint, threads], build_by_default: false)
