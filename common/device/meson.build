library_sources += files('device_mismatch.cpp', 'device_offer.cpp')
