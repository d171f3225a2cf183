library_sources += files('receipt.cpp', 'reports.cpp', 'tracker_line.cpp')
