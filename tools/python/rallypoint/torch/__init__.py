"""Rallypoint under PyTorch. A program need not import this: `init_process_group("rallypoint")` finds it."""
