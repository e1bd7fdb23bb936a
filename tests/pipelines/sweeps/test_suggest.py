"""`suggest` and `fit_losses` on tables of runs whose true losses are known."""

import csv
import io
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.optimize import linprog
from scipy.stats import spearmanr

import pipelines
from pipelines import CleanmixError
from pipelines._cli.datatrove import app
from pipelines._sweeps.choice import best_blend
from support.printing import printed

SOURCES = ("web", "math", "code")


def true_losses(shares):
    """Model-written: each falls with its own source, and the mean is least near 50, 50 and 0."""
    web, math, code = np.asarray(shares).T
    return np.column_stack([3 - np.log(web + 0.1 * code + 0.02), 2 - np.log(math + 0.02)])


def drawn(count=16, seed=0):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet([2, 2, 2], count)
    return shares, true_losses(shares) + rng.normal(0, 0.003, (count, 2))


def lines(shares, losses, sources=SOURCES):
    header = ["run", *(f"share.{name}" for name in sources), "loss.web", "loss.math"]
    rows = ([f"r{n}", *row] for n, row in enumerate(np.hstack([shares, losses]).tolist()))
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "runs.csv").write_bytes(text.encode(encoding))
        return path

    return save


def fractions(percentages):
    return np.array([float(share) for share in percentages.values()]) / 100


def test_the_fit_predicts_shares_that_it_has_not_seen():
    unseen = drawn(100, seed=1)[0]
    predicted = pipelines.fit_losses(*drawn(24)).predict(100 * unseen)
    assert predicted.shape == (100, 2)
    assert np.median(np.abs(predicted - true_losses(unseen))) < 0.01


def test_a_result_or_a_share_that_never_changes_does_no_harm():
    shares, losses = drawn(12)
    shares = np.column_stack([shares, np.zeros(12)])
    predicted = pipelines.fit_losses(shares, np.column_stack([losses, [0.1] * 12])).predict(shares)
    assert np.allclose(predicted[:, :2], losses, atol=0.05) and np.allclose(predicted[:, 2], 0.1)


@pytest.mark.parametrize(
    ("shares", "losses", "said"),
    [
        ([0.5, 0.5], [[1]], r"shares must be an array of numbers, of shape \[runs, sources\]"),
        ([[0.5, 0.5]] * 4, [1, 2, 3, 4], r"losses must be .* \[runs, results\]"),
        ([[0.5, 0.5]] * 4, [[1]] * 5, "4 runs' shares, and 5 runs' losses"),
        ([[0.5, 0.5]] * 3, [[1]] * 3, "at least 4 runs"),
        ([[0.5, 0.5]] * 4, [[1], [1], [np.inf], [1]], r"losses\[2, 0\] is inf"),
        ([[1.5, -0.5]] * 4, [[1]] * 4, "run 0 has a share of -0.5"),
        ([[0.5, 0.5]] * 1001, [[1]] * 1001, "at most 1,000 runs"),
    ],
)
def test_arrays_that_cannot_be_fitted_are_refused(shares, losses, said):
    with pytest.raises(CleanmixError, match=said):
        pipelines.fit_losses(shares, losses)


def test_the_suggestion_is_a_blend_of_the_runs_that_beats_them_all(saved):
    shares, losses = drawn()
    result = pipelines.suggest(saved(lines(shares, losses)))
    chosen = fractions(result.shares)
    assert sum(result.shares.values()) == 100
    assert true_losses([chosen]).mean() <= true_losses(shares).mean(axis=1).min() + 0.002
    near = {"A_ub": np.vstack([shares.T, -shares.T]), "b_ub": np.r_[chosen, -chosen] + 2e-4}
    assert linprog(np.zeros(16), **near, A_eq=np.ones((1, 16)), b_eq=[1]).success
    assert result.also["code"] < 1 < result.shares["code"]
    shown = printed(result).splitlines()
    pasted = tomllib.loads("\n".join(line for line in shown if " = " in line))
    assert pasted["shares"] == {name: float(share) for name, share in result.shares.items()}
    assert pasted["also"] == [{name: float(share) for name, share in result.also.items()}]


def test_weights_move_the_aim_and_leave_out_what_they_do_not_name(saved):
    shares, losses = drawn()
    losses[3, 0] = 1e6
    done = CliRunner().invoke(
        app, ["suggest", str(saved(lines(shares, losses))), "--weights=math=2"]
    )
    chosen = tomllib.loads(done.output.splitlines()[-1])["shares"]
    assert chosen["math"] == pytest.approx(100 * shares[:, 1].max(), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_best_blend_is_within_the_caps_and_no_random_one_beats_it(seed):
    rng = np.random.default_rng(seed)
    corners, centre, largest = drawn(10, seed)[0], np.full(3, 1 / 3), np.array([1, 0.3, 1])

    def cost(rows):
        return true_losses(rows).mean(axis=1) + 0.05 * (rows * np.log(rows / centre)).sum(axis=1)

    best = best_blend(lambda rows: true_losses(rows).mean(axis=1), corners, centre, largest)
    blends = rng.dirichlet(np.full(10, 0.1), 50_000) @ corners
    assert best[1] <= 0.3 + 1e-6 and cost(best[None]) <= cost(blends[blends[:, 1] <= 0.3]).min()
    assert best_blend(cost, corners, centre, np.array([1, 0, 1])) is None


def test_shuffled_results_are_refused_and_the_chart_shows_why(saved, tmp_path):
    shares, losses = drawn()
    path = saved(lines(shares, np.random.default_rng(0).permutation(losses)))
    with pytest.raises(CleanmixError, match=r"16 runs over 3 sources .* needs a Spearman of 0.60"):
        pipelines.suggest(path, chart=tmp_path / "fit.svg")
    assert (tmp_path / "fit.svg").read_text().count("<circle") == 4 * 16


def test_a_run_that_diverged_is_named(saved):
    shares, losses = drawn(12)
    losses[3] = 11
    with pytest.raises(CleanmixError, match="The worst run is line 5, at 11"):
        pipelines.suggest(saved(lines(shares, losses)))


def test_names_stay_text_in_the_chart_and_the_line(saved, tmp_path):
    names = ('<a href="x">', "[bold]é.b", "\x1b[31m")
    result = pipelines.suggest(saved(lines(*drawn(), names)), chart=tmp_path / "fit.svg")
    labels = [each.text for each in ElementTree.parse(tmp_path / "fit.svg").iter()]
    assert names[0] in labels and "\x1b" not in printed(result) and names[1] in printed(result)
    assert tuple(tomllib.loads(result.shares_line)["shares"]) == names


def test_a_table_as_people_save_it_is_the_same_table(saved):
    shares, losses = drawn(8)
    shares = shares.round(4)
    clean = pipelines.suggest(saved(lines(shares, losses)), table=True).csv

    def numbers(text):
        header, *rows = csv.reader(io.StringIO(pipelines.suggest(saved(text), table=True).csv))
        return header, np.array([row[1:] for row in rows], float).round(9).tolist()

    text = lines(shares, losses)
    signs = np.array([[f"{100 * each:.2f}%" for each in row] for row in shares], object)
    for variant in (
        "\ufeff" + text.replace("\n", "\r\n"),
        "\n" + text.replace("\n", "\n\n,,,,,\n"),
        text.replace("share.", "Share.").replace("loss.", "LOSS.").replace(",", " , "),
        text.replace(",", ";"),
        "sep=;\n" + text.replace(",", ";").replace("0.", "0,"),
        "Runs of May; all seeds\nShares,,,,Losses,\n" + text,
        text.replace(",", "\t"),
        lines(100 * shares, losses),
        lines(signs, losses),
    ):
        assert numbers(variant) == numbers(clean)


def test_runs_without_results_are_left_out_and_counted(saved):
    result = pipelines.suggest(saved(lines(*drawn()) + "late,0.2,0.3,0.5,,\n"))
    assert result.runs == 16 and "Left out: runs without results (1)." in printed(result)


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("x,0.2,0.3,0.48,1,1", r"runs.csv: The shares of line 10 add up to 0.98\."),
        ("x,20,30,52,1,1", "add up to 102"),
        ("x,0.2,0.3,0.5,nan,1", "loss.web is 'nan' on line 10"),
        ("x,0.2,0.3,0.5,1,-inf", "loss.math is '-inf' on line 10"),
        ("x,0.5,0.5,,1,1", "share.code is '' on line 10"),
        ('x,0.2,0.3,0.5,"3,4",1', "loss.web is '3,4'"),
        ("x,0.2,0.3,0.5,1,", "The result 'math' is missing from line 10.*--weights"),
        ("x,0.2,0.3,0.5,1", "line 10 has 5 cells, and the header 6"),
    ],
)
def test_a_bad_run_is_named(saved, more, said):
    with pytest.raises(CleanmixError, match=said):
        pipelines.suggest(saved(lines(*drawn(8)) + more))


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        (lines(*drawn(7)) + "x,1,0,0,,", {}, r"Too few runs: 7 .* 8 must. .*without results \(1\)"),
        (lines(np.full((9, 3), 1 / 3), drawn(9)[1]), {}, "Too few runs: 1 with different shares"),
        (lines(drawn(8)[0], np.ones((8, 2))), {}, "Every run has the same aim"),
        (lines(*drawn(8)).replace(",", "|"), {}, "no column share.NAME.*with commas"),
        (lines(*drawn(8)).replace("loss.math", "loss.web"), {}, "2 columns loss.web"),
        ("", {}, "no column share.NAME"),
        ("share.a,loss.a", {}, "no run"),
        (lines(*drawn(8)), {"weights": {"mth": 1}}, "Did you mean 'math'"),
        (lines(*drawn(8)), {"weights": {"math": -1}}, "0 or more"),
        (lines(*drawn(8)), {"weights": {"math": 0}}, "Every weight is 0"),
    ],
    ids=lambda value: "table" if isinstance(value, str) and "\n" in value else None,
)
def test_a_table_that_cannot_be_used_says_why(saved, text, options, said):
    with pytest.raises(CleanmixError, match=said):
        pipelines.suggest(saved(text), **options)


def test_a_table_in_another_encoding_says_so(saved):
    with pytest.raises(CleanmixError, match="not CSV in UTF-8"):
        pipelines.suggest(saved(lines(*drawn(8)), "utf-16"))


@pytest.mark.slow
def test_32_of_regmixs_runs_rank_its_held_out_ones(shared_data):
    def table(name):
        return np.loadtxt(shared_data / f"runs/regmix/{name}_1m.csv", delimiter=",", skiprows=1)[
            :, 1:
        ]

    model = pipelines.fit_losses(table("train_mixture")[:32], table("train_pile_loss")[:32])
    predicted = model.predict(table("test_mixture")).mean(axis=1)
    assert spearmanr(predicted, table("test_pile_loss").mean(axis=1))[0] > 0.95
