library_sources += files('read_json.cpp', 'setting.cpp', 'token.cpp')
