library_sources += files('cpus.cpp')
