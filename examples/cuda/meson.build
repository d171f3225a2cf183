cuda_driver = cpp.find_library('cuda', has_headers: 'cuda.h', required: false)
if cuda_driver.found()
  executable('average_gradients', 'average_gradients.cpp', dependencies: [rallypoint, cuda_driver])
endif
