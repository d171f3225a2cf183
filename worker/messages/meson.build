library_sources += files('message_fault.cpp', 'open_transfers.cpp', 'matcher.cpp', 'frame_writer.cpp', 'channel.cpp',
  'switchboard.cpp', 'mailbox.cpp')
