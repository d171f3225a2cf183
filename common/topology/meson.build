library_sources += files('team_shape.cpp', 'topology.cpp')
