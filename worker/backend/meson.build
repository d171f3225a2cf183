library_sources += files('part_survey.cpp')
lock_free_sources += files('call_log.cpp')
