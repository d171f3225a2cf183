library_sources += files('receipt.cpp')
