library_sources += files('peer_monitor.cpp', 'session.cpp', 'session_failure.cpp', 'tracker_connection.cpp')
