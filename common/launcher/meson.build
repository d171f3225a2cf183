library_sources += files('launcher_inbox.cpp', 'exit_reports.cpp', 'launcher_client.cpp')
