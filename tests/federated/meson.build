test('federation',
  executable('federation_test', 'dial_problems_test.cpp', 'federation_test.cpp', dependencies: unit_test))

executable('party', 'party.cpp', dependencies: rallypoint)
executable('c_job', 'c_job.c', dependencies: rallypoint)
