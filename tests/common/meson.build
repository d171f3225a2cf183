test('common', executable('common_test', 'common_test.cpp', dependencies: unit_test))
