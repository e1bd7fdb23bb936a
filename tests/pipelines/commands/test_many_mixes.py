"""The work of an up-to-date run grows in step with its mixes. Files opened stand for the time."""

import io

import pytest

import pipelines
from support.projects import Project, texts


def files_opened(folder, monkeypatch, count, follows, named):
    project, opened, real = Project(folder), [], io.open
    project.source("web", texts("web", 200))
    project.mix("m0", 1, {"web": 1})
    for n in range(1, count):
        project.mix(f"m{n}", 1, {"web": 1}, after=f"m{follows(n)}", frozen=True)
    options = {"recipe": project.recipe, "out": project.out, "workers": 1}
    names = [*project.tables["mixes"]][named]
    pipelines.run_many(names[::-1], **options)
    with monkeypatch.context() as patched:
        patched.setattr(io, "open", lambda *a, **k: opened.append(a) or real(*a, **k))
        assert not any(mix.built for mix in pipelines.run_many(names, **options).mixes)
    return len(opened)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("follows", "named"),
    [
        (lambda n: n - 1, slice(-1, None)),
        (lambda n: n - 1, slice(None)),
        (lambda n: 0, slice(None)),
    ],
    ids=["the end of a chain", "all of a chain", "branches"],
)
def test_each_further_mix_costs_the_same(tmp_path, monkeypatch, follows, named):
    few, more, most = (
        files_opened(tmp_path / str(count), monkeypatch, count, follows, named)
        for count in (3, 6, 9)
    )
    assert most - more == more - few > 0
