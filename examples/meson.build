subdir('histogram')
subdir('cuda')
subdir('federated')
