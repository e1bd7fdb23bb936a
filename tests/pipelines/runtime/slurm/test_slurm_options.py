import pickle

import pytest

from pipelines._errors import CleanmixError
from pipelines._runtime.slurm import Outcome, Slurm, read_outcomes, results_file
from pipelines._runtime.slurm_job import ShareStep
from pipelines._runtime.workers import open_workers
from support.tasks import Square


@pytest.mark.parametrize(
    "options",
    [
        {"partition": "cpu,cpu-long", "account": "lab_1", "qos": "normal"},
        *({"time": time} for time in ("90", "2:00:00", "1-12", "1-12:30:00")),
        *({"memory": memory} for memory in ("4G", "1500M", "8gb")),
        {"options": ("--constraint=avx2&big", "--requeue", "--comment=two words")},
    ],
)
def test_slurms_own_spellings_are_taken(options):
    assert vars(Slurm(**options)).items() >= options.items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition": "a b"}, "partition is 'a b'"),
        ({"partition": "cpu\n"}, "partition"),
        ({"account": "--wait"}, "account"),
        ({"time": "2h"}, "such as 2:00:00"),
        ({"memory": "4"}, "with a unit"),
        ({"options": ("-p cpu",)}, "--name=value"),
        ({"options": "--requeue"}, "a list"),
        ({"options": ("--output=x",)}, "sets sbatch's --output itself"),
        ({"memory": "8G", "options": ("--mem-per-cpu=2G",)}, "either --memory or --mem-per-cpu"),
    ],
)
def test_other_text_is_refused_by_name(options, message):
    with pytest.raises(CleanmixError, match=message):
        Slurm(**options)


def test_a_machine_without_slurm_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with (
        open_workers(None, tmp_path, Slurm()) as workers,
        pytest.raises(CleanmixError, match="sbatch was not found"),
    ):
        workers.start()


def test_a_job_started_again_does_only_what_has_no_whole_result(tmp_path, capsys):
    (tmp_path / "0.tasks").write_bytes(pickle.dumps([Square(2), Square(3), Square(4)]))
    results = results_file(tmp_path, 0)
    results.touch()
    ShareStep(tmp_path).run(None)
    results.write_bytes(results.read_bytes()[:-7])
    before, offset = read_outcomes(results)
    capsys.readouterr()
    ShareStep(tmp_path).run(None)
    assert capsys.readouterr().out == "Working on square 4\n"
    after, _ = read_outcomes(results, offset)
    assert [each.result[0] for each in before] == [4, 9]
    assert after == [Outcome(2, (16, before[0].result[1]))]
