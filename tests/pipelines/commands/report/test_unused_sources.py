"""A source that is read without a share is in no shard, and so in no verdict."""

import pipelines
from support.projects import QUESTION, texts


def test_a_leak_in_a_control_counts_only_once_it_has_a_share(project):
    project.source("web", texts("web", 40))
    project.source("wiki", [QUESTION, *texts("wiki", 40)], audit_only=True)
    project.tables["decontam"] = {"control": "wiki"}
    for shares, left in (({"web": 1}, 0), ({"web": 1, "wiki": 1}, 1)):
        project.mix("main", 2, shares)
        project.run()
        report = pipelines.report(out=project.out)
        text = (project.out / "report/report.md").read_text()
        assert report.sources["wiki"].flagged == 1
        assert [(each.touched, each.left) for each in report.evals.values()] == [(left, left)]
        assert ("Not decontaminated" in text, "without a share" in text) == (left, not left)
