"""An unmodified XGBoost worker that does what each line of its input says: stock_worker.py HOST PORT TASK_ID"""

import sys

import numpy as np
from xgboost import collective

host, port, task_id = sys.argv[1:]
collective.init(dmlc_tracker_uri=host, dmlc_tracker_port=int(port), dmlc_task_id=task_id)
print("rank", collective.get_rank(), "of", collective.get_world_size(), flush=True)
for line in sys.stdin:
    command, _, text = line.strip().partition(" ")
    if command == "allreduce":
        print("sum", collective.allreduce(np.array([collective.get_rank() + 1]), collective.Op.SUM)[0], flush=True)
    elif command == "print":
        collective.communicator_print(text)
    elif command == "signal_error":
        collective.signal_error()
    elif command == "finalize":
        collective.finalize()
        print("finalized", flush=True)
