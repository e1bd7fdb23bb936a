import json
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import DatasetCard

from decontam._errors import DecontamError
from pipelines._commands.publish import publish
from pipelines._errors import CleanmixError
from pipelines._storage import client
from pipelines._storage.upload import END, card_with
from support.findings import MadeTexts, findings_of, hit, write_report
from support.standin import TOKEN, Reply

REPORT = {"report.json", "report.md", "report.html", "hits.parquet", "clean.json"}
FINDINGS = findings_of([hit(), hit(row=4, item=2)])


@pytest.fixture
def folder(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    write_report(FINDINGS, tmp_path / "out/report")
    return tmp_path / "out/report"


def there(hub):
    return hub.repos["dataset", "me/overlap"].files()


def test_one_commit_holds_the_report_and_a_card_and_nothing_else(hub, folder):
    (folder / "notes.txt").write_text("private")
    result = publish("me/overlap")
    assert there(hub).keys() == {*REPORT, "README.md", ".gitattributes"}
    assert all(there(hub)[name] == (folder / name).read_bytes() for name in REPORT)
    assert len(hub.asked("/commit/")) == 1
    assert hub.repos["dataset", "me/overlap"].branches == {"main": result.commit}
    card = DatasetCard(there(hub)["README.md"].decode())
    assert card.data["configs"] == [{"config_name": "hits", "data_files": "hits.parquet"}]
    assert (folder / "report.md").read_text().strip() in card.text


def test_a_dry_run_lists_what_would_go_without_a_token_or_a_request(hub, folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("HF_TOKEN")
        listed = publish("me/overlap", dry_run=True).files
    assert hub.requests == []
    publish("me/overlap")
    assert listed == {name: len(there(hub)[name]) for name in (*REPORT, "README.md")}


def test_the_same_report_makes_no_second_commit(hub, folder):
    first, second = publish("me/overlap"), publish("me/overlap")
    assert (first.changed, second.changed, second.commit) == (True, False, first.commit)
    assert len(hub.asked("/commit/")) == 1


def test_evidence_goes_only_when_allowed(hub, folder):
    write_report(FINDINGS, folder, texts=MadeTexts(FINDINGS))
    for dry_run in (True, False):
        with pytest.raises(CleanmixError, match="--allow-evidence"):
            publish("me/overlap", dry_run=dry_run)
    assert hub.requests == []
    assert publish("me/overlap", allow_evidence=True).evidence
    assert b"walrus" in there(hub)["report.html"]


def test_a_page_with_evidence_cannot_go_with_a_report_without(hub, folder):
    write_report(FINDINGS, Path("other"), texts=MadeTexts(FINDINGS))
    Path("other/report.html").replace(folder / "report.html")
    with pytest.raises(DecontamError, match=r"report\.html is not the file"):
        publish("me/overlap")
    assert hub.requests == []


def test_private_makes_a_private_repository_and_refuses_a_public_one(hub, folder):
    assert publish("me/overlap", private=True).private
    assert hub.repos["dataset", "me/overlap"].private
    hub.add("me/open", {})
    with pytest.raises(CleanmixError, match="me/open exists and is public"):
        publish("me/open", private=True)
    assert hub.repos["dataset", "me/open"].files() == {}


def test_what_a_user_wrote_on_the_card_stays(hub, folder):
    hub.add("me/overlap", {"README.md": "---\nlicense: mit\n---\n# Mine\n"})
    publish("me/overlap")
    hub.add("me/overlap", there(hub) | {"README.md": there(hub)["README.md"] + b"Thanks.\n"})
    write_report(findings_of([], sources={"novels": 5}), folder)
    publish("me/overlap")
    card = there(hub)["README.md"].decode()
    assert card.startswith("---\nlicense: mit\n---\n# Mine\n")
    assert card.endswith("\nThanks.\n")
    assert "novels" in card
    assert "wiki" not in card


def test_text_after_a_deleted_closing_mark_is_kept_on_every_later_publish():
    card = card_with(b"first").replace(END, b"Thanks.")
    assert b"Thanks." in card_with(b"third", card_with(b"second", card))


def test_a_file_of_the_users_is_not_overwritten(hub, folder):
    hub.add("me/overlap", {"report.md": "mine"})
    with pytest.raises(CleanmixError, match=r"me/overlap has a report\.md"):
        publish("me/overlap")
    assert there(hub) == {"report.md": b"mine"}


@pytest.mark.parametrize("route", ["/repos/create", "/validate-yaml", "/commit/"])
@pytest.mark.parametrize("fault", [503, "stall", "cut"])
@pytest.mark.slow
def test_a_passing_fault_still_gives_one_commit(hub, folder, monkeypatch, route, fault):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.3)
    hub.fail(route, fault)
    publish("me/overlap")
    assert len(hub.repos["dataset", "me/overlap"].commits) == 2  # the Hub makes the first
    assert there(hub).keys() > REPORT


def test_a_proxys_error_page_is_a_clear_error(hub, folder):
    hub.fail("/validate-yaml", Reply(200, b"<html>Sign in</html>"))
    with pytest.raises(CleanmixError, match=r"upload to me/overlap .* failed"):
        publish("me/overlap")


@pytest.mark.parametrize(
    ("repo", "token", "said"),
    [
        ("me/overlap", "", "needs a token"),
        ("me/overlap", "hf_other", "refused the upload to me/overlap with status 401"),
        ("overlap", TOKEN, "owner/name"),
        ("me/over--lap", TOKEN, "owner/name"),
    ],
)
def test_a_wrong_name_or_token_is_a_clear_error(hub, folder, monkeypatch, repo, token, said):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(CleanmixError, match=said):
        publish(repo)
    assert hub.repos == {}


@pytest.mark.slow
def test_the_command_publishes(hub, folder):
    command = [Path(sys.executable).with_name("decontam"), "publish", "me/overlap", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["commit"] == hub.repos["dataset", "me/overlap"].branches["main"]
