library_sources += files('read_json.cpp', 'setting.cpp', 'spelling.cpp', 'token.cpp')
