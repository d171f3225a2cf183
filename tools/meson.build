subdir('cli')
subdir('python')
subdir('jvm')
subdir('bench')
