executable('scripted_worker', 'scripted_worker.cpp', dependencies: rallypoint)
test('links', executable('links_test', 'links_test.cpp', link_with: command_parts, dependencies: unit_test))
