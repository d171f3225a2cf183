library_sources += files('late_links.cpp', 'peer_channels.cpp', 'peer_connector.cpp', 'peer_dial.cpp',
  'ring_pairing.cpp', 'stack_reader.cpp', 'tracker_client.cpp')
