"""The server's unit and Deployment. Their commands run on loopback, with paths moved to a test's folder."""

import re
import shlex
import subprocess
from contextlib import contextmanager

from tests.cluster.parts import running
from tests.deploy.test_schedules import BIN, DEPLOY, OBJECTS
from tests.server.parts import TOKEN, Client
from twindex.version import VERSION

POD = OBJECTS["Deployment", "twindex-server"]["spec"]["template"]
(CONTAINER,) = POD["spec"]["containers"]


@contextmanager
def started(command):
    """The last --host and --port count."""
    with running([*command, "--host=127.0.0.1", "--port=0"], stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        assert line.startswith("Serving version 1"), line
        yield Client(line.split()[-1])
        process.terminate()
        assert process.wait() == 0


def test_the_command_of_the_systemd_unit(picture_index):
    (line,) = re.findall("^ExecStart=(.*)", (DEPLOY / "systemd/twindex-server.service").read_text(), re.M)
    line = line.replace("/opt/twindex/bin", str(BIN)).replace(
        "/var/lib/twindex/photos.twx", str(picture_index)
    )
    with started(shlex.split(line)) as server:
        assert "--host" not in line and server.search(key="reef/03.jpg").status == 200


def test_the_command_and_the_probes_of_the_deployment(picture_index, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    program, *arguments = (
        each.replace("/data/photos.twx", str(picture_index)).replace("/etc/twindex-token", str(tmp_path))
        for each in CONTAINER["command"] + CONTAINER["args"]
        if each != "--host=0.0.0.0"
    )
    service = {"Host": OBJECTS["Service", "twindex-server"]["metadata"]["name"]}
    with started([BIN / program, *arguments]) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert server.get(CONTAINER[probe]["httpGet"]["path"], {"Host": "192.0.2.7:8000"}).status == 200
        assert server.search(None, service, key="reef/03.jpg").status == 401
        assert (
            server.search(None, service | {"Authorization": f"Bearer {TOKEN}"}, key="reef/03.jpg").status
            == 200
        )


def test_the_pod_only_reads_and_is_kept_from_the_dask_ports():
    dask, own = (OBJECTS["NetworkPolicy", name]["spec"] for name in ("twindex", "twindex-server"))
    labels, (port,) = POD["metadata"]["labels"], CONTAINER["ports"]
    assert not dask["podSelector"]["matchLabels"].items() <= labels.items()
    assert (
        own["podSelector"]["matchLabels"]
        == OBJECTS["Service", "twindex-server"]["spec"]["selector"]
        == labels
    )
    assert own["ingress"] == [{"ports": [{"port": port["containerPort"], "protocol": "TCP"}]}]
    assert own["egress"] == dask["egress"][1:] and f"--port={port['containerPort']}" in CONTAINER["args"]
    mounts = {each["name"]: each.get("readOnly", False) for each in CONTAINER["volumeMounts"]}
    assert mounts == {each["name"]: each["name"] != "tmp" for each in POD["spec"]["volumes"]}
    assert CONTAINER["image"] == f"twindex:{VERSION}" and CONTAINER["resources"]["limits"].keys() == {
        "cpu",
        "memory",
    }
    containerfile = (DEPLOY / "Containerfile").read_text()
    assert f"\nUSER {POD['spec']['securityContext']['runAsUser']}\n" in containerfile
    assert 'ARG EXTRAS="[serve]"' in containerfile
