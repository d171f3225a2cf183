test('core', executable('core_test', 'diagnosis_test.cpp', 'tracker_parts_test.cpp', 'worker_parts_test.cpp',
  dependencies: unit_test))
