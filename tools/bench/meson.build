subdir('speed')
