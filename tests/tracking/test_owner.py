import json
import subprocess
import time

from puelvis.tracking import owner


def test_another_host_of_the_same_name_is_judged_by_its_heartbeat(monkeypatch):
    with subprocess.Popen(["true"]) as ended:
        pass
    here = json.loads(owner.stamp()) | {"pid": ended.pid}
    with monkeypatch.context() as other_host:
        other_host.setattr(owner, "_boot", lambda: "another")
        there = json.loads(owner.stamp()) | {"pid": ended.pid}
    assert there["machine"] == here["machine"]
    assert owner.is_alive(owner.stamp())
    assert not owner.is_alive(json.dumps(here))
    assert owner.is_alive(json.dumps(there))
    assert not owner.is_alive(json.dumps(there | {"at": time.time() - 121}))
    del here["boot"]  # As earlier releases stamped.
    assert not owner.is_alive(json.dumps(here))
