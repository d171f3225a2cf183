"""The `rallypoint tracker` command, as a test sees it."""

import json

from support.processes import COMMAND, Process, wait_until


class Tracker(Process):
    """Is listening on return. Keywords become flags (True: a bare one; None: left out); `token` goes by variable."""

    def __init__(self, processes, workers, *, host="127.0.0.1", token=None, env=None, on=None, **settings):
        flags = []
        for name, value in {"host": host, **settings}.items():
            if value is not None:
                flags += ["--" + name.replace("_", "-")] + ([] if value is True else [value])
        env = {"RALLYPOINT_TOKEN": token, **(env or {})}
        super().__init__(COMMAND, "tracker", "-n", workers, "--json", *flags, env=env, on=on)
        processes.started.append(self)
        self._processes, self._on = processes, on

        self.env = json.loads(self.expect(r"^\{.*RALLYPOINT_TRACKER.*")[0])
        if token:
            self.env["RALLYPOINT_TOKEN"] = token
        self.address = self.env["RALLYPOINT_TRACKER"]
        self.token = self.env.get("RALLYPOINT_TOKEN")
        name, _, port = self.address.rpartition(":")
        self.host, self.port = name.strip("[]"), int(port)

    def status(self):
        return json.loads(self._processes.run(COMMAND, "status", "--json", env=self.env, on=self._on).stdout)

    def wait_for_status(self, condition):
        """Returns the first status that satisfies `condition`."""
        return wait_until(lambda: condition(status := self.status()) and status, "the tracker's status")
