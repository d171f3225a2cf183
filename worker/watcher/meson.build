library_sources += files('watched_calls.cpp', 'watcher.cpp')
