test('federated coordinator',
  executable('federated_test', 'dial_problems_test.cpp', 'coordinator_test.cpp', dependencies: unit_test))

executable('party', 'party.cpp', dependencies: rallypoint)
executable('c_job', 'c_job.c', dependencies: rallypoint)
