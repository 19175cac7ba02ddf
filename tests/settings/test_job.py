from pathlib import Path

import pytest

from twindex.errors import InputError
from twindex.settings.job import load_job

JOBS = sorted((Path(__file__).parents[2] / "jobs").glob("*.toml"))
LEAST = 'source = "photos"\nindex = "photos.twx"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "job.toml").write_bytes(text.encode(encoding))
        return load_job(tmp_path / "job.toml")

    return load


def test_every_ready_job_file_loads():
    jobs = {path.stem: load_job(path) for path in JOBS}
    assert jobs["local"].cluster.workers == 4
    assert jobs["features"].source.endswith("jobs/embeddings.h5::features")
    assert jobs["paper"].method.twin.pool == 200
    assert jobs["scheduler"].index == "s3://my-bucket/photos.twx"
    assert jobs["slurm"].cluster.slurm.memory_bytes == 16 << 30


def test_relative_paths_start_at_the_folder_of_the_file(tmp_path, monkeypatch):
    folder = tmp_path / "jobs"
    folder.mkdir()
    (folder / "a.toml").write_text(
        'source = "../photos"\nindex = "~/x.twx"\n[method]\nlabels = "labels.csv"\n'
        '[cluster.slurm]\nfolder = "logs"\npython = "venv/bin/python"\n'
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/someone")
    job = load_job("jobs/a.toml")
    assert (job.source, job.index) == (f"{folder}/../photos", "/home/someone/x.twx")
    assert job.given_method == {"labels": f"{folder}/labels.csv"}
    assert (job.cluster.slurm.folder, job.cluster.slurm.python) == (
        f"{folder}/logs",
        f"{folder}/venv/bin/python",
    )


@pytest.mark.parametrize("word", ["folders", "none"])
def test_words_are_not_taken_for_paths(load, word):
    job = load(LEAST + f'[method]\nlabels = "{word}"\n[cluster.slurm]\npython = "python3"\n')
    assert (job.method.labels, job.cluster.slurm.python) == (word, "python3")


def test_the_folder_of_a_model_is_beside_the_file_too(load, tmp_path):
    (tmp_path / "models" / "mine").mkdir(parents=True)
    for given, meant in (
        ("models/mine", f"{tmp_path}/models/mine"),
        ("./absent", f"{tmp_path}/absent"),
        ("facebook/dinov2-small", "facebook/dinov2-small"),
    ):
        assert load(LEAST + f'[method]\ndescriptor = "hf:{given}"\n').method.descriptor == f"hf:{meant}"


def test_only_what_the_file_names_is_given(load):
    assert load(LEAST).given_method == {}
    job = load(LEAST + "[method]\nbits = 256\nrecall = 1\n[method.twin]\nislands = 2\n")
    assert job.given_method == {"bits": 256, "recall": 1, "twin": {"islands": 2}}


@pytest.mark.parametrize(
    ("memory", "size"), [("16G", 16 << 30), ("16 GiB", 16 << 30), ("16GB", 16 * 10**9), ("900m", 900 << 20)]
)
def test_memory_is_read_as_slurm_users_write_it(load, memory, size):
    assert load(LEAST + f'[cluster.slurm]\nmemory = "{memory}"\n').cluster.slurm.memory_bytes == size


def test_a_wall_time_needs_no_quotes(load):
    assert load(LEAST + "[cluster.slurm]\nwalltime = 02:00:00\n").cluster.slurm.walltime == "02:00:00"


def test_a_file_as_windows_saves_it(load):
    text = 'source = "fotos é"\nindex = "x"\n'
    assert load(text.replace("\n", "\r\n"), "utf-8-sig") == load(text)
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(InputError, match="save it as UTF-8"):
            load(text, encoding)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LEAST + "colour = 1", "unknown key `colour`$"),
        (LEAST + "bits = 64", r"unknown key `bits` \(did you mean `method.bits`"),
        (LEAST + "[method]\nbitz = 64", r"unknown key `method.bitz` \(did you mean `method.bits`"),
        (LEAST + "[Cluster]", r"unknown key `Cluster` \(did you mean `cluster`"),
        (LEAST + "[slurm]", r"unknown key `slurm` \(did you mean `cluster.slurm`"),
        (LEAST + "[method.twin]\nx = 1\n[gc]\ny = 1", "`method.twin.x`.*`gc.y`"),
        ('[method]\nsource = "a"', "`source` is missing"),
        (LEAST + "[method]\nbits = 5000", "`method.bits`.*4096"),
        (LEAST + "[method]\nrecall = nan", "`method.recall`"),
        (LEAST + "[cluster]\nworkers = true", "`cluster.workers`.*integer"),
        (LEAST + "[cluster]\nworkers = 2\n[cluster.slurm]", "only one of"),
        (LEAST + '[cluster.slurm]\nmemory = "16"', "give a unit"),
        (LEAST + '[cluster.slurm]\nmemory = "lots"', "not a size"),
        (LEAST + '[cluster.slurm]\npartition = "a\\nb"', "`cluster.slurm.partition`"),
        (LEAST + "cluster = 4", "`cluster`"),
        ('source = ""\nindex = "x"', "`source`"),
        ('source = "a\\u0000"\nindex = "x"', "NUL"),
        ("source = photos", "not valid TOML.*line 1.*source = photos"),
        (LEAST + "[gc]\nkeep =\xa03\n", r"not valid TOML.*keep =\\xa03"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, text, words):
    with pytest.raises(InputError, match=rf"job\.toml.*{words}"):
        load(text)


def test_a_file_that_is_not_there(tmp_path):
    for path in (tmp_path / "none.toml", tmp_path):
        with pytest.raises(InputError, match="cannot read the job file"):
            load_job(path)


@pytest.mark.parametrize("depth", [250, 2000])
@pytest.mark.parametrize(
    "form",
    [("x = ", "[", "", "]"), ("x = ", "{a = ", "1", "}"), ("", "a.", "a = 1", ""), ("[", "a.", "a]", "")],
)
def test_deep_nesting_is_named(load, form, depth):
    start, opening, middle, closing = form
    with pytest.raises(InputError, match="nests its arrays or tables too deeply"):
        load(LEAST + start + opening * depth + middle + closing * depth)


def test_a_huge_number_is_refused(load):
    with pytest.raises(InputError, match="not valid TOML"):
        load(LEAST + "[method]\nseed = " + "9" * 5000)


def test_columns_are_not_taken_for_paths(load):
    job = load(LEAST + '[method]\nkey_column = "id"\nlabel_column = "breed"\n')
    assert job.given_method == {"key_column": "id", "label_column": "breed"}
