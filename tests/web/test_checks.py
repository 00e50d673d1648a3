import numpy as np
from playwright.sync_api import expect

from rlvitals.protocol import signals
from support.dashboards import add_run


def test_only_a_run_that_learns_is_green_and_the_reasons_are_one_click_away(server, page):
    steps = np.arange(100, 60_000, 100)
    learns = add_run(
        server, "learns", {signals.EPISODE_RETURN: steps.clip(900, 12_000) / 100}, steps
    )
    add_run(server, "bare", {"x": [1]})
    page.visit("#/")
    expect(page.locator("table.runs tr.ok")).to_contain_text("Improving: 9 → 120")
    expect(page.locator("table.runs tr.info")).to_contain_text("No reward to judge")
    page.visit(f"#/runs/{learns.id}")
    expect(page.locator(".diagnosis.ok h2")).to_contain_text("could not run")
    expect(page.locator(".diagnosis.ok")).to_contain_text("figure is of the latest episodes")
    page.get_by_text("What was checked").click()
    reason = page.locator(".check-list tr", has_text="gradient_explosion")
    expect(reason).to_contain_text("It needs vitals/grad_norm", use_inner_text=True)


def test_a_gain_in_another_measure_is_not_said_to_be_of_episodes(server, page):
    steps = np.arange(100, 60_000, 100)
    series = {signals.EPISODE_RETURN: steps * 0 + 1, signals.EPISODE_LENGTH: 9e4 / steps.clip(900)}
    page.visit(f"#/runs/{add_run(server, 'quicker', series, steps).id}")
    expect(page.locator(".diagnosis.ok h2")).to_contain_text("Improving: episode length")
    expect(page.locator(".diagnosis.ok")).not_to_contain_text("latest episodes")
