"""Against a real Slurm with one node, which these tests start and stop."""

import json
import os
import secrets
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import twindex
from tests import models
from tests.cluster import parts
from tests.cluster.parts import (
    BRIEF,
    ROOT,
    Midway,
    assert_same_codes,
    driver,
    free_port,
    is_alive,
    listening,
    running,
    until,
)
from twindex.cluster.opening import open_executor
from twindex.errors import ClusterError


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def queue(*options):
    return ask("squeue", "--noheader", "--format=%i", *options).split()


@pytest.fixture(scope="module")
def _daemons():
    if not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("Slurm is not installed: Debian's slurm-wlm and munge provide it")
    if os.geteuid():
        pytest.skip("only root can start Slurm's daemons")
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        pytest.skip("Slurm binds to the host name's address, which is not 127.0.0.1 here")
    with ExitStack() as stack:
        # Short, as it holds sockets.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "slurm.conf").write_text(
            Path(__file__)
            .with_name("slurm.conf")
            .read_text()
            .format(
                host=socket.gethostname().partition(".")[0],
                folder=folder,
                controller_port=free_port(),
                node_port=free_port(),
            )
        )
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")  # Slurm only counts it
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

        def start(*command):
            return psutil.Process(stack.enter_context(running(command, stderr=subprocess.DEVNULL)).pid)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists)
        controller = start("slurmctld", "-D")
        until(lambda: listening([controller]))
        node = start("slurmd", "-D")
        until(lambda: ask("sinfo", "--noheader", "--format=%T").strip() == "idle")
        assert {host for host, _ in listening([controller, node])} == {"127.0.0.1"}
        yield


@pytest.fixture
def slurm(_daemons, tmp_path):
    """Settings for jobs on loopback. The folder's name needs quoting, both for the shell and for Slurm."""
    yield {"interface": "lo", "walltime": "10", "folder": str(tmp_path / "it's 100% shared")}
    if left := queue():
        ask("scancel", *left)
        until(lambda: not queue())


def job_file(folder, source, slurm, method=""):
    keys = "\n".join(f"{key} = {json.dumps(value)}" for key, value in slurm.items())
    path = folder / "job.toml"
    path.write_text(f'source = "{source}"\nindex = "index"\n[method]\n{method}\n[cluster.slurm]\n{keys}\n')
    return path


def workers_of(slurm):
    """The processes of this test's jobs, known by the folder in their arguments."""
    processes = psutil.process_iter(["cmdline"])
    jobs = [
        each for each in processes if f"--folder={slurm['folder']}" in " ".join(each.info["cmdline"] or ())
    ]
    return jobs + [child for job in jobs for child in job.children(recursive=True)]


def test_the_batch_script_indexes_corel_through_slurm_workers(corel, slurm, tmp_path):
    source, local = corel
    twin = "".join(f"twin.{key} = {value}\n" for key, value in BRIEF["twin"].items())
    job = job_file(tmp_path, source, slurm | {"jobs": 2}, f"bits = {BRIEF['bits']}\n{twin}")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["sbatch", "--parsable", ROOT / "jobs" / "driver.sbatch", job.name]
    number = subprocess.check_output(
        command, cwd=tmp_path, env={**os.environ, "PATH": path}, text=True
    ).strip()
    until(lambda: number not in queue())

    assert queue() == [] and not list(Path(slurm["folder"]).iterdir())
    assert "gc removed" in (tmp_path / f"twindex-{number}.log").read_text()
    report = json.loads((tmp_path / f"twindex-{number}.json").read_text())
    assert report["items"] == 1000 and report["stages"]["fitness"]["tasks"] > 0
    assert_same_codes(tmp_path / "index", local)


def test_a_job_that_is_cancelled_midway_is_replaced(corel, slurm, tmp_path):
    source, local = corel

    @Midway
    def cancel():
        (job,) = queue()  # the only one, so that the run cannot end without another
        ask("scancel", job)
        until(lambda: job not in queue())

    report = twindex.build(source, tmp_path / "index", slurm=slurm | {"cores": 2}, progress=cancel, **BRIEF)
    assert queue() == []
    assert cancel.action is None and report.skipped == []
    assert_same_codes(tmp_path / "index", local)


@models.needs_extra
def test_a_job_with_a_gpu_runs_a_gpu_worker_beside_its_cpu_worker(slurm, pictures, tmp_path):
    models.save(tmp_path / "model")
    spy = [f"export SPY={tmp_path} PYTHONPATH={parts.PYTHONPATH}"]
    spy += ["export DASK_DISTRIBUTED__WORKER__PRELOAD=\"['tests.cluster.spy']\""]
    jobs = []
    look = Midway(lambda: jobs.append(ask("squeue", "--noheader", "--format=%C %b")))
    report = twindex.build(
        pictures,
        tmp_path / "index",
        descriptor=f"hf:{tmp_path / 'model'}",
        hasher="lsh",
        slurm=slurm | {"gpus": 1, "setup": spy},
        progress=look,
    )
    assert jobs[0].startswith("2 ") and jobs[0].endswith("gpu:1\n")
    done = {line.rpartition(" ")[0] for line in (tmp_path / "log").read_text().splitlines()}
    assert done == {"prepare cpu", "embed gpu"} and report.items and not report.skipped
    assert queue() == [] and workers_of(slurm) == []


def test_no_secret_is_in_a_script_or_a_log_and_ports_are_safe(slurm, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    with open_executor(slurm=slurm | {"setup": ["echo ready"]}) as executor:
        assert executor.result(executor.submit("env", os.getenv, "AWS_SECRET_ACCESS_KEY")) == "dummy-secret"
        (job,) = queue()
        (key,) = Path(slurm["folder"]).glob("*/*.pem")
        assert [stat.S_IMODE(path.stat().st_mode) for path in (key, key.parent)] == [0o600, 0o700]
        script, log = (
            ask("scontrol", "write", "batch_script", job, "-"),
            (key.parent / f"{job}.log").read_text(),
        )
        assert " tls://127.0.0.1:" in script and "ready" in log
        for secret in ("dummy-secret", "PRIVATE KEY", key.read_text().splitlines()[1]):
            assert secret not in script + log + ask("scontrol", "show", "job", job)
        assert [host for host, _ in listening(workers_of(slurm))] == ["127.0.0.1"] * 3  # nanny, worker, HTTP
    assert not key.parent.exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_or_killed_driver_leaves_no_job_and_no_key(number, slurm, pictures, tmp_path):
    with driver("run", job_file(tmp_path, pictures, slurm)) as process:
        next(line for line in process.stderr if "Training the" in line)
        started = workers_of(slurm)
        process.send_signal(number)
        _, stderr = process.communicate()
    if number == signal.SIGKILL:
        until(lambda: not queue() and not any(map(is_alive, started)))
    else:
        assert process.returncode == 1 and "Stopped by SIGTERM" in stderr
    assert queue() == [] and started and not any(map(is_alive, started))
    assert not list(Path(slurm["folder"]).rglob("*.pem"))
    report = twindex.build(pictures, tmp_path / "index", dry_run=True, workers=1)
    assert report.resumed == report.items


def test_a_job_restarts_a_worker_that_dies_and_the_dashboard_is_on_loopback(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", parts.PYTHONPATH)
    me, progress = psutil.Process(), parts.Listener()
    before = listening([me])
    with open_executor(slurm=slurm, dashboard=True, progress=progress) as executor:
        parts.add(executor)
        jobs = queue()
        assert executor.result(executor.submit("die", parts.die_once, tmp_path / "mark", 7)) == 7
        assert queue() == jobs and (tmp_path / "mark").exists()
        assert "Bokeh" in parts.dashboard_page(progress.heard)
        assert {host for host, _ in listening([me]) - before} == {"127.0.0.1"}


def test_a_driver_that_is_stopped_in_the_queue_takes_its_jobs_back(slurm, pictures, tmp_path):
    with driver(
        "run", job_file(tmp_path, pictures, slurm | {"jobs": 3, "directives": ["--hold"]})
    ) as process:
        until(queue)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 1 and queue() == []


def test_waiting_too_long_in_the_queue(slurm):
    with open_executor(slurm=slurm | {"directives": ["--hold"]}, wait=0.5) as executor:
        executor.warm()
        until(queue)
        with pytest.raises(ClusterError, match=r"no worker for 0.5 seconds.*PENDING \(JobHeld"):
            parts.add(executor)
    assert queue() == []


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"partition": "nowhere"}, "Slurm refused the job .*nowhere"),
        ({"python": "/no/python"}, r"keep ending before their workers join.*\.log ends with: .*/no/python"),
        ({"interface": "nothing0"}, "`interface`.*nothing0"),
        ({"folder": "/dev/null/folder"}, "cannot write to /dev/null/folder"),
    ],
)
def test_a_mistake_in_the_settings_is_named(mistake, words, slurm):
    with pytest.raises(ClusterError, match=words), open_executor(slurm=slurm | mistake) as executor:
        parts.add(executor)
    assert queue() == [] and not list(Path(slurm["folder"]).rglob("*.pem"))
    assert bool(list(Path(slurm["folder"]).rglob("*.log"))) == ("python" in mistake)


def test_a_machine_without_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with (
        pytest.raises(ClusterError, match="no `sbatch`"),
        open_executor(slurm={"interface": "lo"}) as executor,
    ):
        parts.add(executor)
