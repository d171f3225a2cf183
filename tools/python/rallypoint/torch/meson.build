torch_files = [
  '__init__.py',
]
python.install_sources(torch_files, subdir: 'rallypoint/torch')
foreach name : torch_files
  package += import('fs').copyfile(name)
endforeach
