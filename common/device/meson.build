library_sources += files('device_offer.cpp')
