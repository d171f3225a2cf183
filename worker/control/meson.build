library_sources += files('tracker_client.cpp', 'peer_connector.cpp', 'peer_channels.cpp')
