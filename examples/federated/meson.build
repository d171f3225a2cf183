executable('joint_statistics', 'joint_statistics.cpp', dependencies: rallypoint)
