"""How Python objects travel between processes that trust each other."""


def to_pickle(value: object) -> bytes:
    import cloudpickle  # Most workers never need it, and it would double the time of `import rallypoint`.

    return bytes(cloudpickle.dumps(value))
