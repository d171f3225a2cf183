# What pip would write from pyproject.toml, so that PyTorch finds the backend in the build directory too. Not installed.
configure_file(input: 'METADATA.in', output: 'METADATA', configuration: {'version': meson.project_version()})
configure_file(input: 'entry_points.txt.in', output: 'entry_points.txt', copy: true)
