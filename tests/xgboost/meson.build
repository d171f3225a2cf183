test('xgboost', executable('xgboost_test', 'xgboost_test.cpp', dependencies: unit_test))
