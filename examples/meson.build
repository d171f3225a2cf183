subdir('histogram')
subdir('cuda')
subdir('federated')
subdir('java')
