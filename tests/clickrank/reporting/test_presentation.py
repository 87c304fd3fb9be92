"""What people see of a run, which needs no Prefect."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from clickrank.config import load_config
from clickrank.model.registry import Version
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.reporting.html import render_report
from clickrank.reporting.summary import run_markdown, summary
from clickrank.results.release import Decision, Release
from clickrank.simulation.shop import Shop
from flows.cli.main import main
from tests.helpers import GRADED, edit, graded_rows, project

V1, V2 = (Version(Path("/data/R&D [new]/models/shop") / name) for name in ("v1", "v2"))
PROMOTED = Release(V2, "promoted", Decision(), V2)
CREATED = "2026-03-14T02:00:31+00:00"
ODD_NAME = "<img src=x> | **a** \x1b[2J" + "long" * 20
CELLS_IN_VIEW = """row => [...row.cells].filter(cell => {
    const box = cell.getBoundingClientRect();
    const frame = cell.closest("section").getBoundingClientRect();
    return box.width && box.left >= frame.left && box.right <= Math.min(frame.right, innerWidth);
}).map(cell => cell.innerText.split("\\n")[0].trim())"""


def run_of(config):
    with Cache.open(config.parent / "work") as cache:
        return Pipeline(load_config(config), cache).run()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = Shop().write(tmp_path_factory.mktemp("shop"))
    return run_of(edit(config, train={"rounds": 40}, evaluate={"cutoffs": [1, 3, 5, 20]}))


@pytest.fixture(scope="module")
def crowded(run):
    """With a dozen more baselines, one of them the strongest and oddly named."""
    found, metrics = run.evaluated, run.evaluated.metrics
    names = [ODD_NAME, *(f"baseline {number}" for number in range(11))]
    more = dict.fromkeys(names, metrics.baselines["popularity"])
    segments = [
        row._replace(baselines=row.baselines | dict.fromkeys(names, 0.5), best=ODD_NAME)
        for row in found.segments
    ]
    metrics = metrics.model_copy(update={"baselines": more | metrics.baselines})
    return replace(run, evaluated=replace(found, metrics=metrics, segments=segments))


def show(page, run, released=PROMOTED, width=390):
    page.set_viewport_size({"width": width, "height": 844})
    page.set_content(render_report(run, released, CREATED))


def in_view(page, section):
    return [row.evaluate(CELLS_IN_VIEW) for row in page.locator(f"#{section} tr").all()[1:]]


def test_the_deciding_figure_and_the_lead_are_in_view_beside_the_name(run, crowded, page):
    metrics, metric = run.evaluated.metrics, "weighted_ndcg@10"
    logged = metrics.baselines["logged_order"]
    assert logged["ndcg@10"] > metrics["ndcg@10"]  # the raw figure tells the opposite story
    lead = metrics[metric] - logged[metric]
    for shown, width in [(run, 390), (run, 1280), (crowded, 390), (crowded, 1280)]:
        show(page, shown, width=width)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        rows = [cells[:3] for cells in in_view(page, "deciding")]
        assert rows[0][:2] == ["clickrank", f"{metrics[metric]:.3f}"]
        assert ["logged order", f"{logged[metric]:.3f}", f"{lead:+.3f}"] in rows
        assert [cells[:3] for cells in in_view(page, "segments")] == [
            [f"{row.by}: {row.name}", f"{row.model:.3f}", f"{row.lead:+.3f}"]
            for row in shown.evaluated.segments
        ]


def test_a_phone_shows_the_main_table_at_once_and_keeps_names_while_scrolling(run, page):
    show(page, run)
    table = page.locator("#deciding table").bounding_box()
    assert table["y"] + table["height"] < 844
    assert page.locator("#others .scroll").evaluate("box => (box.scrollLeft = 999, box.scrollLeft)")
    model = in_view(page, "others")[0]
    assert (model[0], model[-1]) == ("clickrank", f"{run.evaluated.metrics['mrr']:.3f}")


def test_the_header_names_the_version_the_date_and_the_gates_outcome(run, page):
    def colour():
        return page.locator("header").evaluate("box => getComputedStyle(box).borderLeftColor")

    show(page, run)
    assert page.inner_text(".about").split() == [
        "shop@v2",
        "promoted",
        "2026-03-14",
        "02:00",
        "UTC",
    ]
    assert colour() == "rgb(23, 114, 69)"
    decision = Decision(refusals=["It is <b>worse</b>."])
    show(page, run, Release(V2, "refused", decision, V1))
    assert page.inner_text("h1") == "The gate refused this version."
    assert "It is <b>worse</b>.\n\nshop@v1 stayed the current model." in page.inner_text("header")
    assert colour() == "rgb(180, 35, 24)"
    show(page, run, Release(V2, "promoted", decision, V2))
    assert "would have been refused: It is <b>worse</b>." in page.inner_text("header")
    assert colour() == "rgb(148, 98, 0)"


def test_the_terminal_and_the_artifact_put_the_deciding_figure_first(run):
    metrics, metric = run.evaluated.metrics, "weighted_ndcg@10"
    random = metrics.baselines["random"][metric]
    figure, lead = f"{random:.3f}", f"{metrics[metric] - random:+.3f}"
    assert f"random order {figure} {lead} (" in " ".join(summary(run, PROMOTED).split())
    assert f"| random order | {figure} | {lead} (" in run_markdown(run, PROMOTED)
    assert "\n\n    /data/R&D [new]/models/shop/v2/report.html\n" in run_markdown(run, PROMOTED)


def test_a_baselines_name_stays_text(crowded):
    report, markdown = render_report(crowded), run_markdown(crowded, PROMOTED)
    assert "for &lt;img src=x&gt;" in report
    assert "<img" not in report + markdown
    assert "**a**" not in markdown
    assert "\x1b" not in summary(crowded, PROMOTED) + markdown


def test_a_column_that_only_decides_position_is_not_called_a_leak(run):
    """The simulated shop ranks by margin, which its visitors don't care about."""
    values = {row.column: row.value for row in run.evaluated.information}
    assert values["margin"] < 0.1 < values["rating"]
    assert "suspect" not in render_report(run)


def test_movers_are_sorted_by_the_figure_shown(run, page):
    show(page, run)
    gained, lost = ([float(row[1]) for row in in_view(page, s)] for s in ("gained", "lost"))
    assert gained == sorted(gained, reverse=True)
    assert lost == sorted(lost)
    assert lost[-1] < 0 < gained[-1]


def test_no_segment_repeats_the_whole(run):
    sizes = [row.queries for row in run.evaluated.segments]
    assert 0 < max(sizes) < run.evaluated.metrics.queries


def test_the_contents_lead_to_sections_and_no_name_breaks_within_a_word(run, page):
    show(page, run)
    targets = [link.get_attribute("href") for link in page.locator(".contents a").all()]
    assert len(targets) > 5
    assert all(page.locator(target).count() == 1 for target in targets)
    lines = """cell => [...cell.childNodes].filter(node => node.data?.trim()).map(node => {
        const range = new Range();
        range.selectNodeContents(node);
        return new Set([...range.getClientRects()].map(box => box.top)).size;
    })"""
    cells = page.locator("#columns td:first-child:visible").all()
    assert {count for cell in cells for count in cell.evaluate(lines)} == {1}


def test_a_near_perfect_score_warns_everywhere_and_names_the_top_column(tmp_path, run):
    rows = graded_rows()
    rows["stay"] = rows["grade"] + rows.index // 8 % 5 * 0.6
    leaky = run_of(project(tmp_path, rows, GRADED | {"allow": ["stay"]}))
    header = render_report(leaky).split("</header>")[0].replace("&#39;", "'")
    for text in (header, summary(leaky, PROMOTED), run_markdown(leaky, PROMOTED)):
        assert "usually means a leak. The model goes most by 'stay'" in " ".join(text.split())
    assert not run.warnings


def test_few_queries_get_no_interval(tmp_path):
    few = run_of(project(tmp_path, graded_rows(40)))
    assert few.evaluated.metrics.queries < 10
    assert not any(row.interval for row in few.evaluated.segments)
    for text in (render_report(few), summary(few, PROMOTED)):
        assert "too few for intervals" in text
        assert not re.search(r"\d\.\d{3} to [+-]?\d", text)


@pytest.mark.parametrize(
    ("roles", "name"),
    [
        ({"user": "who", "time": "when"}, r"u\d+ · 2026-01-\d\d \d\d:00:00Z?"),
        ({"ignore": ["who", "when"]}, r"i\d+, i\d+, i\d+ and 5 more"),
    ],
)
def test_searches_without_ids_are_not_named_by_hashes(tmp_path, roles, name):
    lists = graded_rows().astype(str).groupby("search").agg(" ".join).reset_index(drop=True)
    lists["who"] = [f"u{n % 30}" for n in lists.index]
    lists["when"] = pd.date_range("2026-01-01", periods=len(lists), freq="h")
    columns = {"item": "item", "label": "grade", "parallel": dict.fromkeys(lists.columns[:3], " ")}
    gained = run_of(project(tmp_path, lists, columns | roles)).evaluated.movers.gained
    assert gained
    assert all(re.fullmatch(name, row.query) for row in gained), gained


def test_warnings_about_the_log_show_in_check_and_in_every_account_of_the_run(tmp_path, capsys):
    config = project(tmp_path, graded_rows(), GRADED | {"ignore": ["qualty"]})
    (tmp_path / "logs").mkdir()
    (tmp_path / "log.csv").rename(tmp_path / "logs" / "monday.csv")
    (tmp_path / "logs" / "tuesday.pdf").write_text("%PDF")
    edit(config, data={"interactions": "logs"})
    main(["check", "--config", str(config), "--workdir", str(tmp_path / "work")])
    run = run_of(config)
    for text in (
        capsys.readouterr().out.split("Likely problems")[1],
        summary(run, PROMOTED).split("  warning  ", 1)[1],
        run_markdown(run, PROMOTED).split("|")[0],
        render_report(run).split("</header>")[0],
    ):
        assert "qualty" in text
        assert "not read: tuesday.pdf" in text


def test_check_counts_rejected_records_as_a_problem(tmp_path, capsys):
    rows = graded_rows(2_000)
    for printed in ("No problems found.", "1 of 16,000 records were rejected"):
        config = project(tmp_path, rows)
        main(["check", "--config", str(config), "--workdir", str(tmp_path / "work")])
        assert printed in capsys.readouterr().out
        rows.loc[5, "item"] = None
