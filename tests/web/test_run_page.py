"""One run's page: the diagnosis, the charts and the record."""

import re
import time
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from rlvitals import Run
from rlvitals.protocol import signals
from rlvitals_server.analysis.rules.base import Forecast
from support import browsers
from support.dashboards import Chart, add_alert, add_restarted_run, add_run, drawn
from support.trainers import FakeTrainer

MARKUP = '<a href="x">%{y}</a><img src=x onerror=alert(1)>'


def test_a_spike_shows_at_any_zoom_and_zoom_is_shared(server, page):
    values = np.ones(200_000)
    values[123_456 - 1] = 40
    run = add_run(server, "long", {"a": values, "b": values})
    page.visit(f"#/runs/{run.id}")
    a, b = Chart(page, "series:a"), Chart(page, "series:b")

    overview = a.figure()["traces"]
    assert max(y for _, y in drawn(overview["a: range"])) == 40
    assert len(overview["a"]["x"]) < 500

    a.drag(100_000, 150_000)
    zoomed = b.x_range(lambda low, high: low > 0)
    assert zoomed == pytest.approx([100_000, 150_000], abs=1500)
    assert f"from={zoomed[0]}&to={zoomed[1]}" in page.url

    page.visit(f"#/runs/{run.id}?from=123450&to=123460")
    single = b.figure(lambda figure: (123_456, 40) in drawn(figure["traces"]["b"]))
    assert {(123_455, 1), (123_457, 1)} <= set(drawn(single["traces"]["b"]))
    page.mouse.move(*b.place(123_456))
    expect(b.card.locator(".readout")).to_have_text("Step 123,456b40")

    page.mouse.dblclick(*b.place(123_456), delay=20)
    assert a.x_range(lambda low, high: low == 0) == [0, 200_000]

    b.canvas.press("+")
    assert a.x_range(lambda low, high: high < 200_000)
    b.canvas.press("0")
    a.x_range(lambda low, high: (low, high) == (0, 200_000))


def test_no_value_drops_out_of_a_chart(server, page):
    columns = {
        "a": [1, np.nan, 2, np.inf, 3, -np.inf],
        "b": [1, 10, 100, 1e5, 1e9, 1e308],
        "c": [1, 0, -1, 2, -1e12, 1e12],
        "d": [np.nan] * 6,
    }
    run = add_run(server, "odd", columns)
    run = add_run(server, "odd", {"e": [1, 5, 3, np.nan]}, steps=[9, 9, 9, 9])
    page.visit(f"#/runs/{run.id}")

    marks = Chart(page, "series:a").figure()["traces"]
    assert [marks[kind]["x"] for kind in ("NaN", "Infinity", "-Infinity")] == [[2], [4], [6]]
    assert drawn(marks["a: points"]) == [(1, 1), (3, 2), (5, 3)]
    assert Chart(page, "series:d").figure()["traces"]["NaN"]["x"] == [1, 2, 3, 4, 5, 6]
    assert Chart(page, "series:b").figure()["layout"]["yaxis"]["type"] == "log"
    for name in "bc":
        expect(Chart(page, f"series:{name}").card.locator("path.point")).to_have_count(6)
    heights = [y for _, y in drawn(Chart(page, "series:c").figure()["traces"]["c"])]
    assert (heights[3] - heights[2]) / (heights[5] - heights[4]) > 0.02  # small values stay apart

    shared_step = Chart(page, "series:e").figure()["traces"]
    assert drawn(shared_step["e"]) == [(9, 3)]
    assert drawn(shared_step["e: range"]) == [(9, 5), (9, 1)]
    assert shared_step["NaN"]["x"] == [9]

    page.get_by_role("button", name="Log scale for b").click()
    Chart(page, "series:b").figure(lambda figure: figure["layout"]["yaxis"]["type"] == "linear")
    page.reload()
    assert Chart(page, "series:b").figure()["layout"]["yaxis"]["type"] == "linear"


def test_days_are_right_across_summer_time_and_those_of_another_year_say_so(new_page):
    page = new_page(timezone_id="America/New_York")
    page.visit("#/alerts")
    ticks, hours, today = page.evaluate("""async () => {
      const { clockTicks } = await import("./js/charts/ticks.js");
      const { dateTime } = await import("./js/format.js");
      const labels = (...range) =>
        clockTicks(range.map((day) => new Date(day) / 1000), 500).map(([, label]) => label);
      return [
        labels("2021-11-05T12:00", "2021-11-09T12:00"),
        labels("2021-03-13T11:00", "2021-03-15T13:00"),
        dateTime(Date.now()),
      ];
    }""")
    assert ticks == [f"Nov {day}, 2021" for day in (6, 7, 8, 9)]
    assert hours == ["12:00", "Mar 14, 2021", "12:00", "Mar 15, 2021", "12:00"]
    assert today.count(",") == 1


def test_tick_labels_say_where_they_stand_at_any_zoom(page):
    page.visit("#/alerts")
    wrong = page.evaluate("""async () => {
      const { Scale } = await import("./js/charts/scale.js");
      const { stepTicks, elapsedTicks } = await import("./js/charts/ticks.js");
      const { number } = await import("./js/format.js");
      const UNITS = { k: 1e3, M: 1e6, B: 1e9, s: 1, min: 60, h: 3600, d: 86400, "": 1 };
      const read = (label) => {
        const [, digits, unit] = label.replaceAll(",", "").replace("−", "-").match(/(.*\\d) ?(.*)/);
        return digits.split(":").reduce((sum, part) => 60 * sum + Number(part), 0) * UNITS[unit];
      };
      const wrong = [];
      for (const level of [0.0042, 1, 4.19, 99.99, -512.5, 10801, 999999, 3.3e9]) {
        for (let width = Math.abs(level); width > Math.abs(level) * 1e-8; width /= 1.7) {
          const range = [level, level + width];
          const ticks = new Scale([{ min: range, mean: range, max: range }], {}).ticks(4, number);
          if (level > 0 && width > 4) ticks.push(...stepTicks(range, 300));
          if (level > 0 && width > 0.01) ticks.push(...elapsedTicks(range, 900));
          wrong.push(...ticks.filter(([at, text]) => !(Math.abs(read(text) - at) < width / 1e3)));
        }
      }
      return wrong;
    }""")
    assert wrong == []


def test_fingers_zoom_and_move_along(server, new_page):
    run = add_run(server, "pinched", {"a": np.arange(1000)})
    page = new_page(device=browsers.PHONE)
    page.visit(f"#/runs/{run.id}")
    chart, devtools = Chart(page, "series:a"), page.context.new_cdp_session(page)

    def swipe(*fingers):
        """Each finger goes from one step to where another is now."""
        paths = [np.linspace(chart.place(start), chart.place(end), 4) for start, end in fingers]
        for index, places in enumerate(zip(*paths, strict=True)):
            points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(places)]
            kind = "touchMove" if index else "touchStart"
            devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    swipe((600, 100), (800, 900))
    expect(page).to_have_url(re.compile(r"from=57\d&to=82\d"))
    chart.x_range(lambda low, high: f"from={low}&to={high}" in page.url)
    swipe((650, 750))
    expect(page).to_have_url(re.compile(r"from=47\d&to=72\d"))


def test_a_webhook_link_lands_on_the_evidence_on_a_phone(server, new_page):
    steps = np.arange(1, 10_001)
    run = add_run(server, "sick", {"size": np.exp(np.maximum(0, steps - 8000) / 200)})
    forecast = Forecast(from_step=9000, from_value=150, step=10_500, value=3e5, seconds=60)
    evidence = {"since": 8000, "series": "size", "limit": 3e5, "forecast": forecast}
    cause = add_alert(server, run.id, "observation_scale", 9000, **evidence)
    add_alert(server, run.id, "nonfinite_weights", 9900, "critical")
    page = new_page(device=browsers.PHONE, color_scheme="dark")
    page.visit(f"#/runs/{run.id}?alert={cause}")

    diagnosis = page.get_by_role("region", name="Diagnosis")
    expect(diagnosis.get_by_role("heading", level=2)).to_have_text("Title of observation_scale")
    expect(diagnosis.get_by_text("The remedy.")).to_be_in_viewport()
    expect(page).to_have_title("✖ Critical · sick · rlvitals")
    chart = Chart(page, "evidence:size")
    low, high = chart.x_range()
    assert 7000 < low < 8000 and 10_500 < high < 11_500
    traces = chart.figure()["traces"]
    assert traces["limit"]["y"] == [3e5, 3e5]
    assert drawn(traces["forecast"]) == [(9000, 150), (10_500, 3e5)]
    assert traces["warning"]["x"][0] == 9000
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    diagnosis.get_by_role("link", name="Title of nonfinite_weights").tap()
    expect(diagnosis).to_contain_text("A symptom")
    expect(page).to_have_url(re.compile(r"from=9\d{3}&to=10\d{3}"))


def test_a_restart_shows_its_verdict_and_the_record_can_be_taken_away(server, new_page):
    run = add_restarted_run(server)
    page = new_page(permissions=["clipboard-read", "clipboard-write"])
    page.visit(f"#/runs/{run.id}")
    reward = Chart(page, "reward")

    traces = reward.figure(lambda figure: "refilling" in figure["traces"])["traces"]
    reported = traces["as reported"]["x"]
    assert reported[reported.index(None) - 1] <= 2000 < reported[reported.index(None) + 1]
    assert None not in traces["from episodes, with 95% band"]["x"][:-1]
    assert traces["refilling"]["x"][1:3] == pytest.approx([2000, 3000], abs=30)
    page.get_by_role("button", name="Episodes").click()
    traces = reward.figure(lambda figure: "single episodes" in figure["traces"])["traces"]
    assert len(traces["single episodes"]["x"]) == 400

    page.get_by_role("button", name="Restart at step 2,000").press("Enter")
    panel = page.get_by_role("region", name="Restart")
    expect(panel).to_contain_text(server.items("restarted", "restarts")[0]["summary"])
    expect(
        panel.get_by_role("row", name="hyperparameters.learning_rate 0.001 0.002")
    ).to_be_visible()
    expect(panel).to_be_focused()
    assert "restart=1" in page.url

    expect(page.get_by_role("region", name="Timeline")).to_contain_text("Restart after a crash")
    expect(page.get_by_role("region", name="Exceptions")).to_contain_text("File env.py, line 7")
    expect(page.get_by_role("region", name="Configuration")).to_contain_text("learning_rate0.002")
    page.get_by_role("button", name="Copy report").click()
    expect(page.get_by_role("status")).to_have_text("Copied the report")
    assert page.evaluate("navigator.clipboard.readText()").startswith(
        "# rlvitals report: restarted"
    )
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert Path(download.value.path()).read_text().count(signals.EPISODE_RETURN) == 400


def test_repeated_crashes_and_reloaded_weights_are_told_as_they_were(server, page):
    for pet in ("cat", "dog", "eel"):
        columns = {signals.NONFINITE_WEIGHTS: [0, 7]}
        run = add_run(server, "again", columns, end=None, start_counter=0, lineage="pets")
        crash = {"type": "KeyError", "message": pet, "traceback": f"Lost the {pet}"}
        crash |= {"place": "env.py:7 in step", "weights_finite": False}
        run.send(events=[("exception", 2, crash)])
        run.end("crashed")
    add_run(server, "again", {signals.NONFINITE_WEIGHTS: [0]}, end=None, lineage="pets")
    page.visit(f"#/runs/{run.id}")

    exceptions = page.get_by_role("region", name="Exceptions")
    expect(exceptions.locator("summary")).to_have_text("KeyError3 timeseel")
    expect(exceptions.locator("pre")).to_have_text(["Lost the eel", "Lost the cat"])
    raised = page.locator(".timeline li:has(.exception) > div")
    expect(raised).to_have_text([f"KeyError raised{said}" for said in ("cat", "", "eel")])
    expect(page.locator(".diagnosis .weights")).to_contain_text(
        "loaded since, and those are finite"
    )
    report = server.http.get(f"/api/v1/runs/{run.id}/report").text
    assert "Lost the eel" in report and "The weights are finite now." in report


def test_new_points_leave_zoom_scroll_and_selection_alone(server, page):
    with Run("live", url=server.url, verbose=0) as run:
        run.log({"a": 1}, step=10)
        assert run.flush()
        page.set_viewport_size({"width": 1000, "height": 500})
        page.goto(f"{run.url}?from=5&to=50")
        chart = Chart(page, "series:a")
        chart.figure()
        page.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
        scrolled = page.evaluate("scrollBy(0, 20), scrollY")

        run.log({"a": 2}, step=20)
        chart.card.get_by_title("The latest value").get_by_text("2").wait_for()
        assert page.evaluate("[scrollY, String(getSelection())]") == [scrolled, "live"]
        chart.figure(lambda figure: (20, 2) in drawn(figure["traces"]["a"]))
        assert chart.x_range() == [5, 50]
    expect(page.locator(".status")).to_have_text("Finished")


def test_wall_time_keeps_the_same_stretch_in_view(server, new_page):
    noon = 1_699_963_200
    columns = {"a": [1, 2, 3], signals.WALL_TIME: [noon, noon + 60, noon + 3600]}
    run = add_run(server, "timed", columns, steps=[0, 100, 200])
    page = new_page(timezone_id="Asia/Kolkata")
    page.visit(f"#/runs/{run.id}?from=50&to=150")
    page.get_by_role("button", name="Time", exact=True).click()

    chart = Chart(page, "series:a")
    assert chart.x_range(lambda low, high: low > 200) == [noon + 30, noon + 1830]
    figure = chart.figure()
    assert (noon + 60, 2) in drawn(figure["traces"]["a"])
    assert "18:00" in figure["layout"]["xaxis"]["ticktext"]
    expect(page.locator("[data-chart]")).to_have_count(1)  # the clock itself is not charted
    page.reload()
    assert chart.x_range() == [noon + 30, noon + 1830]


def test_a_crash_loop_fetches_only_its_newest_restarts_again(server, page):
    def crashes(count):
        end = [("end", 10, {"status": "crashed"})]
        trainers = [FakeTrainer(server, start_counter=0, lineage="crash") for _ in range(count)]
        server.send(*(each.record([10], {"x": [1]}, end) for each in trainers)).raise_for_status()

    crashes(56)
    page.visit(f"#/runs/{server.run('run')['id']}?restart=1")
    expect(page.locator(".restart-panel")).to_contain_text("Restart 1 of 55,")
    page.watch.requests.clear()
    crashes(2)
    expect(page.locator(".restart-panel")).to_contain_text("Restart 1 of 57,")
    assert {"cursor=" in url for url in page.watch.requests if "/restarts" in url} == {True}


def test_time_keeps_a_deep_zoom_and_puts_a_restart_after_its_pause(server, page):
    steps, began = np.arange(1, 30_001), int(time.time()) - 50_000
    for start in (began, began + 40_000):
        # The pace is uneven, so a clock of few knots is wrong by many steps.
        clock = start + np.cumsum(np.where(steps % 20 == 0, 2, 0.01))
        columns = {signals.REWARD_MEAN: steps, signals.WALL_TIME: clock}
        attempt = {"start_counter": 0, "started": start, "lineage": "paused"}
        run = add_run(server, "paused", columns, end="crashed", **attempt)
    add_alert(server, run.id, "state_lost", 30_000)
    page.set_viewport_size({"width": 1360, "height": 450})
    page.visit(f"#/runs/{run.id}?from=45005&to=45015")
    reward = Chart(page, "reward")
    page.get_by_role("button", name="Time", exact=True).click()
    shown = reward.x_range(lambda low, high: low > began)
    assert shown == pytest.approx(clock[[15_004, 15_014]], abs=0.002)
    page.get_by_role("button", name="Step", exact=True).click()
    assert reward.x_range(lambda low, high: low < began) == pytest.approx([45_005, 45_015], abs=1)

    page.get_by_role("button", name="Reset").click()
    reward.card.get_by_role("button", name="Restart at step 30,000").click(trial=True)
    reward.card.get_by_role("button", name="Title of state_lost").click(trial=True)
    page.get_by_role("button", name="Time", exact=True).click()
    reward.x_range(lambda low, high: low > began)
    assert reward.figure()["traces"]["restart"]["x"][0] == pytest.approx(start, abs=1)

    scrolled = page.evaluate("scrollTo(0, 1e6), scrollY")
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("button", name="Step", exact=True)).to_be_focused()
    assert page.evaluate("scrollY") == scrolled


def test_only_visible_charts_are_drawn_and_every_signal_has_its_place(server, page):
    ours = [*signals.DECLARED, f"{signals.GRAD_NORM}/actor"]
    others = [f"group{group}/m{index}" for group in range(3) for index in range(30)]
    run = add_run(server, "wide", {name: [0, 0] for name in ours + others})
    page.visit(f"#/runs/{run.id}")
    Chart(page, "reward").figure()

    charts = dict.fromkeys(each.chart for each in signals.DECLARED.values() if each.chart)
    themes = dict.fromkeys(chart.theme.title for chart in charts)
    expect(page.locator(".theme h2")).to_have_text(list(themes))
    shown = page.locator(".theme .chart :is(h3, .hint)").all_inner_texts()
    assert set(shown) == {text for chart in charts for text in (chart.title, chart.hint)}
    expect(Chart(page, signals.GRAD_NORM).card.locator(".legend")).to_have_text("allactor")
    unplaced = page.locator('[data-chart^="series:vitals/"] h3').all_inner_texts()
    assert signals.EPISODE_RETURN in unplaced
    assert not {signals.WALL_TIME, signals.EPISODE_ENV, signals.GRAD_NORM} & set(unplaced)
    assert page.locator("[data-drawn]").count() < 12
    assert not [url for url in page.watch.requests if "name=group" in url]

    page.get_by_role("button", name="More series (18 left)").first.click()
    expect(page.locator('[data-chart^="series:group0/"]')).to_have_count(30)

    page.keyboard.press("/")
    page.keyboard.type("m29 group2")
    expect(page.locator("#other-series h3")).to_have_text(["group2/m29"])
    Chart(page, "series:group2/m29").figure()


def test_charts_come_once_plotly_can_be_loaded(server, page):
    run = add_run(server, "bad line", {"a": [1, 2]})
    page.watch.expect("net::ERR_")
    page.route("**/plotly.min.js", lambda route: route.abort())
    page.visit(f"#/runs/{run.id}")
    chart = Chart(page, "series:a")
    expect(chart.card).to_contain_text("Plotly could not be loaded")
    page.unroute("**/plotly.min.js")
    assert drawn(chart.figure()["traces"]["a"]) == [(1, 1), (2, 2)]
    expect(chart.card.locator(".note")).to_have_count(0)


def test_users_text_stays_text(server, page):
    config = {"env": MARKUP, "hyperparameters": {MARKUP: MARKUP}}
    columns = {MARKUP: [1, 2], "constructor": [1, 2], "__proto__/x": [1, 2]}
    run = add_run(server, MARKUP, columns, config=config, end=None, project=MARKUP)
    run.send(events=[("exception", 2, dict.fromkeys(("type", "message", "traceback"), MARKUP))])
    run.end("crashed")
    texts = dict.fromkeys(("title", "summary", "advice", "series"), MARKUP)
    alert = add_alert(server, run.id, "threshold", 1, **texts)
    other = add_run(server, "other")

    for path, place in {
        f"runs/{run.id}?alert={alert}": ".diagnosis [data-drawn]",
        f"compare?runs={run.id},{other.id}": ".view:has(.chip) [data-drawn]",
        "runs": "table.runs",
        "alerts": ".inbox",
    }.items():
        page.visit(f"#/{path}")
        shown = page.locator(place, has_text=MARKUP).first
        expect(shown).to_be_visible()
        if "drawn" in place:
            names = shown.locator(".js-plotly-plot").evaluate("p => p.data.map(t => t.name).join()")
            assert "&lt;a href" in names and "<" not in names
        expect(page.locator("main img, main svg a, main a[href=x], .modebar-btn")).to_have_count(0)
