"""The report and the diff, in a browser."""

import pytest
from pages import assert_reads_well, card, two_ranks
from support import Log, rows

ODD = "</script><img src=x onerror=alert(1)>\"'&amp;]]><!--"


@pytest.fixture
def job(make_trace):
    return make_trace("--events", 20_000, "--ranks", 4, "--epochs", 3)


def point(page, title, across, down=0.5):
    """Moves the pointer to a place on a chart, given in shares of its size."""
    chart = card(page, title).locator(".dft-chart")
    chart.scroll_into_view_if_needed()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    box = chart.bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])


def ticks(page, title):
    return card(page, title).locator(".ticks text").all_text_contents()


def test_figures_and_findings_equal_the_summary(show, job):
    page, summary = show("report", job), rows("summary", job)
    figures = dict(
        page.eval_on_selector_all("[data-column]", "all => all.map((e) => [e.dataset.column, e.dataset.value])")
    )
    assert {"events", "processes", "files", "wall_ns", "bytes_read", "bytes_written", "epochs"} <= figures.keys()
    assert {name: float(value) for name, value in figures.items()} == {name: summary[name] for name in figures}
    assert page.locator(".findings h3").all_text_contents() == [finding["title"] for finding in summary["findings"]]
    assert card(page, "Bandwidth").locator(".bands text").all_text_contents() == ["epoch 0", "epoch 1", "epoch 2"]
    assert_reads_well(page)


def test_the_page_reads_without_scripts_and_in_the_dark(show, job):
    page = show("report", job, java_script_enabled=False, color_scheme="dark")
    assert page.locator(".verdict").is_visible() and not page.locator(".controls").is_visible()
    assert len(ticks(page, "Bandwidth")) > 2
    assert_reads_well(page, scripted=False)
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(17, 20, 24)"
    page.emulate_media(media="print")
    assert page.evaluate(background) == "rgb(255, 255, 255)"


def test_tables_sort_by_value_and_filter(show, job):
    files = card(show("report", job), "Files")
    column = files.locator("th").all_text_contents().index("time") + 1
    times = lambda: files.locator(f"td:nth-child({column})").evaluate_all("all => all.map((e) => +e.dataset.value)")  # noqa: E731
    first = times()
    assert first != sorted(first, reverse=True)
    for expected in (sorted(first, reverse=True), sorted(first), first):
        files.get_by_role("button", name="time").click()
        assert times() == expected
    files.get_by_role("searchbox").fill("IMG_1")
    expected = [path for path in files.locator("td:first-child").all_text_contents() if "img_1" in path]
    assert files.locator("tr:visible td:first-child").all_text_contents() == expected != []


def test_time_charts_zoom_together_and_show_utc(show, tmp_path):
    page = show("report", two_ranks(tmp_path / "job"))
    whole = ticks(page, "Timeline")
    point(page, "Bandwidth", 0.399)
    page.mouse.down()
    point(page, "Bandwidth", 0.601)
    page.mouse.up()
    for title in ("Bandwidth", "Operation rate", "Bytes by rank", "Timeline"):
        labels = ticks(page, title)
        assert (labels[0], labels[-1]) == ("400 ms", "600 ms")
        start, _, width, _ = map(float, card(page, title).locator(".marks").get_attribute("viewBox").split())
        assert (start, width) == pytest.approx((4000, 2000), abs=40)
    page.get_by_label("UTC").check()
    assert ticks(page, "Timeline")[0] == "08:53:20.40"
    page.get_by_label("UTC").uncheck()
    page.get_by_role("button", name="Reset zoom").click()
    assert ticks(page, "Timeline") == whole


def test_the_pointer_shows_exact_values(show, tmp_path):
    page = show("report", two_ranks(tmp_path / "job"))
    expected = {
        ("Bandwidth", 0.471, 0.5): "470 ms to 472 ms\nread: 0 B/s\nwrite: 48.83 KiB/s (50,000 B/s)",
        ("Bytes by rank", 0.472, 0.75): "rank 1\n470 ms to 475 ms\nread: 0 B\nwritten: 250 B",
        ("Request sizes", 1.5 / 9, 0.5): "1 to 1,023 B\nreads: 10\nwrites: 0",
    }
    for place, text in expected.items():
        point(page, *place)
        assert page.text_content("#tip") == text
    point(page, "Timeline", 0.2, 0.75)
    assert page.text_content("#tip").endswith("solve: 1 ms (1,000,000 ns)")


def test_odd_names_stay_text(show, tmp_path):
    folder = tmp_path / "<b onload=x>"
    log = Log(1, host=ODD)
    log.event(ODD, ODD, 0, 9000)
    log.record(ODD, "sys", 2, {"value": 1}, ts=log.origin)
    log.record(ODD, "sys", 2, {"value": 2}, ts=log.origin + 5000)
    for call in range(10):
        log.io("read", f"/{ODD}", 100 * call, 50, ret=10)
    folder.mkdir()
    (folder / "a.pfw").write_text(log.text())
    (folder / "b.pfw").write_text(Log(2).text())
    report, diff = show("report", folder), show("diff", folder, folder)
    for page in (report, diff):
        assert page.locator("img, [onload], [onerror]").count() == 0 and page.locator("script").count() == 2
        assert folder.name in page.text_content("h1") and "</script><img src=x" in page.text_content("main")
    assert card(report, "Files").locator("td").first.text_content() == f"/{ODD}"
    assert card(report, "Flame graph").locator(".spot text").first.text_content() == ODD
    point(report, "Timeline", 0.5, 0.1)
    assert report.text_content("#tip").count(ODD) == 2  # the host, and the region


def test_a_diff_sets_two_runs_on_the_same_axes(show, tmp_path):
    quick = Log(10)
    quick.io("read", "/data/in", 0, 100_000, ret=10_000)
    quick.save(tmp_path / "quick", end=400_000)
    page = show("diff", two_ranks(tmp_path / "slow"), tmp_path / "quick")
    verdict = page.locator(".verdict").first.text_content()
    assert verdict == "The new run took 60% less time than the base: 400 ms against 1.00 s."
    base, new = (card(page, f"Bandwidth: {side}").locator(".dft-chart text") for side in ("base", "new"))
    assert base.all_text_contents() == new.all_text_contents()
    assert_reads_well(page)


@pytest.mark.parametrize("family", ["chrome", "darshan", "hpctoolkit", "nsight", "otf2", "pfw", "projections"])
def test_every_real_trace_gives_a_sound_page(show, corpus, family):
    cases = [case for case in sorted((corpus / family).iterdir()) if case.is_dir()]
    assert cases
    for case in cases:
        separate_jobs = case.name in ("pydarshan", "pydarshan_workflow", "release_logs", "hdf5_diagonal_write_only")
        for trace in (
            sorted(case.glob("*.darshan"))[:: 4 if case.name == "release_logs" else 1] if separate_jobs else [case]
        ):
            print(trace)
            page = show("report", trace)
            assert_reads_well(page)
            page.close()
