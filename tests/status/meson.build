test('status', executable('status_test', 'status_test.cpp', dependencies: unit_test))

executable('answer_sample', 'answer_sample.cpp', dependencies: rallypoint_internals)
