python = import('python').find_installation('python3', modules: 'nanobind', pure: false, required: get_option('python'))
if not python.found()
  subdir_done()
endif

nanobind_dir = run_command(python, '-c', 'import nanobind; print(nanobind.__path__[0])', check: true).stdout().strip()
nanobind_headers = declare_dependency(
  compile_args: ['-isystem' + nanobind_dir / 'include', '-isystem' + nanobind_dir / 'ext/robin_map/include'],
  dependencies: python.dependency(include_type: 'system'))
nanobind = static_library('nanobind', nanobind_dir / 'src/nb_combined.cpp',
  dependencies: nanobind_headers,
  cpp_args: ['-fno-strict-aliasing', '-ffunction-sections', '-fdata-sections', '-w'],
  gnu_symbol_visibility: 'inlineshidden')

binding_sources = files(
  'native/block_calls.cpp',
  'native/communicator.cpp',
  'native/interpreter.cpp',
  'native/lingering.cpp',
  'native/log_queue.cpp',
  'native/messages.cpp',
  'native/module.cpp',
  'native/reductions.cpp',
  'native/request.cpp',
  'native/stacks.cpp',
  'native/system_exit.cpp',
  'native/view.cpp',
  'native/watcher.cpp',
)

# PyTorch imports these in every program, so they lie outside the package.
top_level_files = [
  '_rallypoint_torch.py',
  '_rallypoint_torch_watch.py',
]
python.install_sources(top_level_files)
package = []
foreach name : top_level_files
  package += import('fs').copyfile(name)
endforeach

subdir('rallypoint')
subdir('rallypoint.dist-info')
alias_target('python', package)
