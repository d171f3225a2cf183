executable('scripted_worker', 'scripted_worker.cpp', dependencies: rallypoint)
