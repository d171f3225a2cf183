"""The `__main__` of a process that a worker of `rallypoint.run` has spawned with `multiprocessing`."""

from rallypoint._script import fetch as __getattr__  # noqa: F401

if __name__ == "__mp_main__":
    del __file__, __package__  # The script's own come with the first name that is fetched.
