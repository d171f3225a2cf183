torch_files = [
  '__init__.py',
  '_backend.py',
  '_errors.py',
  '_forming.py',
  '_member.py',
  '_methods.py',
  '_moves.py',
  '_open_calls.py',
  '_reductions.py',
  '_roll_call.py',
  '_tensors.py',
  '_tracker_process.py',
  '_watch.py',
  '_watch_calls.py',
  '_watch_errors.py',
  '_watch_ledger.py',
  '_watch_nccl.py',
  '_watch_reports.py',
  '_watch_session.py',
  '_watch_store.py',
  '_watch_taps.py',
  '_work.py',
]
python.install_sources(torch_files, subdir: 'rallypoint/torch')
foreach name : torch_files
  package += import('fs').copyfile(name)
endforeach
