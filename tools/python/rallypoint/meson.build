package_dir = python.get_install_dir() / 'rallypoint'
package_files = [
  '__init__.py',
  '__main__.py',
  '_arrays.py',
  '_block_calls.py',
  '_calls.py',
  '_cells.py',
  '_channel.py',
  '_collection.py',
  '_communicator.py',
  '_core.pyi',
  '_dask_placement.py',
  '_dask_tasks.py',
  '_dask_threads.py',
  '_dtypes.py',
  '_endings.py',
  '_error.py',
  '_job.py',
  '_joining.py',
  '_launcher.py',
  '_run.py',
  '_logs.py',
  '_scalars.py',
  '_messages.py',
  '_object_calls.py',
  '_objects.py',
  '_operands.py',
  '_script_packing.py',
  '_pickles.py',
  '_plain_data.py',
  '_pool_exceptions.py',
  '_worker_main.py',
  '_reductions.py',
  '_request.py',
  '_rows.py',
  '_script.py',
  '_settings.py',
  '_spawned.py',
  '_stacks.py',
  '_stats.py',
  '_task_server.py',
  '_tracker.py',
  '_uncaught.py',
  'dask.py',
  'py.typed',
  'spark.py',
  'xgboost.py',
]
python.install_sources(package_files, subdir: 'rallypoint')

# The copies make the package importable from the build directory.
foreach name : package_files
  package += import('fs').copyfile(name)
endforeach
subdir('torch')

# Both binaries hold the library, so that the package needs no search path. Its symbols stay hidden, in case another
# release of it is loaded into the same process.
package += python.extension_module('_core', binding_sources,
  dependencies: [nanobind_headers, rallypoint_static],
  link_with: nanobind,
  link_args: ['-Wl,--exclude-libs,ALL', '-Wl,--gc-sections'],
  gnu_symbol_visibility: 'inlineshidden',
  subdir: 'rallypoint',
  install_tag: 'python-runtime',
  install: true)
package += executable('rallypoint',
  dependencies: [command_main, rallypoint_static],
  install: true,
  install_dir: package_dir,
  install_tag: 'python-runtime')

# The library looks for the plug-in beside itself.
if is_variable('federated_plugin')
  package += custom_target('python_federated_plugin',
    input: federated_plugin,
    output: '@PLAINNAME@',
    command: ['cp', '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: package_dir,
    install_tag: 'python-runtime')
endif
