histogram = executable('histogram', 'histogram.cpp', dependencies: rallypoint)
