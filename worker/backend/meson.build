library_sources += files('call_log.cpp', 'part_survey.cpp')
