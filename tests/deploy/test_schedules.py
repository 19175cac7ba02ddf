"""The files in deploy/ are validated offline, and their commands run with paths moved to a test's folder."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

import twindex
from tests.cluster.parts import ROOT, accepts, free_port, one_error, running, until
from tests.support import contents, twindex_command
from twindex.cluster.credentials import new_credentials
from twindex.version import VERSION

DEPLOY = ROOT / "deploy"
BIN = Path(sys.executable).parent
MANIFESTS = sorted((DEPLOY / "kubernetes").glob("*.yaml"))
OBJECTS = {
    (each["kind"], each["metadata"]["name"]): each
    for path in MANIFESTS
    for each in yaml.safe_load_all(path.read_text())
}
PODS = {
    "scheduler": OBJECTS["Deployment", "twindex-scheduler"]["spec"]["template"],
    "worker": OBJECTS["Deployment", "twindex-worker"]["spec"]["template"],
    "driver": OBJECTS["CronJob", "twindex"]["spec"]["jobTemplate"]["spec"]["template"],
}


def run(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def run_twice(command, index, **options):
    first = run(command, **options)
    written = contents(index)
    second = run(command, **options)
    assert contents(index) == written and len(twindex.versions(index)) == 1
    assert "gc removed" in first.stderr and "gc removed 0 versions: 0 files" in second.stderr
    return first.stdout, second.stdout


def test_the_commands_of_the_systemd_unit_and_the_cron_line(pictures, tmp_path):
    (tmp_path / "job.toml").write_text(f'source = "{pictures}"\nindex = "index"\n[method]\nhasher = "lsh"\n')

    def moved(text):
        return text.replace("/opt/twindex/bin", str(BIN)).replace("/etc/twindex", str(tmp_path))

    (command,) = re.findall("^ExecStart=(.*)", (DEPLOY / "systemd" / "twindex.service").read_text(), re.M)
    first, second = run_twice(shlex.split(moved(command)), tmp_path / "index")
    assert first.startswith("Version 1") and second.startswith("No change")

    if not shutil.which("flock"):
        pytest.skip("the cron line needs flock")
    line = moved((DEPLOY / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[5])
    options = {"env": {**os.environ, "HOME": str(tmp_path)}}
    assert run(["sh", "-c", line], **options).stdout == ""
    assert re.search("No change", log := (tmp_path / "twindex.log").read_text()) and "gc removed" in log
    assert "still running" in run(["flock", tmp_path / "twindex.lock", "sh", "-c", line], **options).stdout


def test_the_cron_job_against_the_scheduler_and_worker_of_the_manifests(pictures, tmp_path):
    port = free_port()

    def moved(text):
        text = text.replace("/etc/", f"{tmp_path}/").replace("/data/", f"{tmp_path}/")
        return text.replace("twindex-scheduler", "127.0.0.1").replace("8786", str(port))

    for folder in ("twindex", "twindex-tls"):
        (tmp_path / folder).mkdir()
    for name, text in OBJECTS["ConfigMap", "twindex"]["data"].items():
        (tmp_path / "twindex" / name).write_text(moved(text))
    credentials = new_credentials()
    for name in ("tls.crt", "tls.key"):
        (tmp_path / "twindex-tls" / name).write_bytes(credentials)
    shutil.copytree(pictures, tmp_path / "photos")

    def launch(role):
        (container,) = PODS[role]["spec"]["containers"]
        program, *arguments = map(moved, container["command"] + container.get("args", []))
        environment = {each["name"]: moved(each["value"]) for each in container["env"]}
        return [BIN / program, *arguments], {**os.environ, **environment, "TMPDIR": str(tmp_path)}

    with ExitStack() as stack:
        for role in ("scheduler", "worker"):
            command, environment = launch(role)
            stack.enter_context(running([*command, "--host=127.0.0.1"], env=environment, cwd=tmp_path))
        until(lambda: accepts(port))
        command, environment = launch("driver")
        first, second = map(json.loads, run_twice(command, tmp_path / "photos.twx", env=environment))
        unconfigured = twindex_command(
            "index", pictures, tmp_path / "x", "--scheduler", f"tls://127.0.0.1:{port}", status=1
        )
    assert first["added"] == second["items"] > 0 and not second["published"] and second["extracted"] == 0
    assert "TLS configuration" in one_error(unconfigured.stderr)


def test_the_manifests_follow_the_kubernetes_schema():
    run([BIN / "kubernetes-validate", "--strict", *MANIFESTS])


def test_every_pod_is_limited_confined_and_behind_the_network_policy():
    assert OBJECTS["CronJob", "twindex"]["spec"]["concurrencyPolicy"] == "Forbid"
    policy = OBJECTS["NetworkPolicy", "twindex"]["spec"]
    assert policy["ingress"] == [{"from": [{"podSelector": policy["podSelector"]}]}]
    user = re.findall(r"^USER (\d+)$", (DEPLOY / "Containerfile").read_text(), re.M)[-1]
    for pod in PODS.values():
        (container,) = pod["spec"]["containers"]
        assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert container["resources"]["limits"].keys() == {"cpu", "memory"}
        assert container["image"] == f"twindex:{VERSION}"
        assert pod["spec"]["securityContext"]["runAsUser"] == int(user) != 0
        assert {each["name"] for each in container["volumeMounts"]} == {
            each["name"] for each in pod["spec"]["volumes"]
        }


def test_the_container_file_copies_only_what_exists():
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", (DEPLOY / "Containerfile").read_text(), re.M)
    assert copies and all((ROOT / name).exists() for name in " ".join(copies).split())


def test_systemd_accepts_the_units(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    for unit in (DEPLOY / "systemd").iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/twindex/bin", str(BIN)))
    result = run(["systemd-analyze", "verify", "--recursive-errors=no", *tmp_path.iterdir()])
    assert not re.search(r"twindex(-server)?\.", result.stderr)  # an unknown key is only a warning
