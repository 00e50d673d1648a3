"""Seeds and trainings, in the list, in a comparison and on a run's page."""

import numpy as np
from playwright.sync_api import expect

from rlvitals.protocol import signals
from support.dashboards import Chart, add_run, drawn
from support.sweeps import add_seed
from support.trainers import FakeTrainer


def test_a_sweep_is_folded_compared_and_sorted(server, page):
    for seed in range(5):
        failing = add_seed(server, "<fast>", seed, 100 + seed, explodes=seed == 4, rate=0.01)
        add_seed(server, "slow", seed, 200 + seed, rate=3e-4, config={"wrappers": ["Clip"]})
    add_run(server, "alone")
    page.visit("#/runs")
    rows = page.locator("table.runs tbody tr")
    expect(rows).to_have_count(3)
    expect(rows.first).to_contain_text(
        "4 of 5 improving; seed 4: the policy's noise σ is exploding"
    )
    page.get_by_role("button", name="<fast>", exact=True).click()
    expect(rows.nth(1)).to_contain_text("<fast>/seed4")
    for name in ("<fast>", "slow"):
        page.get_by_role("checkbox", name=f"Compare {name}", exact=True).check()
    page.get_by_role("link", name="Compare 10 runs").click()

    expect(page.locator(".conclusion")).to_contain_text("It is ahead of <fast>")
    reward = Chart(page, "reward")
    traces = reward.figure()["traces"]
    assert drawn(traces["slow"])[-1] == (60_000, 202)
    assert {(60_000, 200), (60_000, 204)} <= set(drawn(traces["slow: range"]))
    expect(reward.card.locator(".legend")).to_contain_text("<fast>, seed 4")
    expect(page.locator(".differences tbody th")).to_have_text(["learning_rate", "wrappers"])
    reward.card.get_by_role("button", name="<fast>, seed 4: ").click()
    page.wait_for_url(f"**/#/runs/{failing}")

    page.visit("#/runs?show=settings")
    names = page.locator("table.sortable tbody th")
    for column, first in (("Evaluation", "slow/seed4"), ("Evaluation", "<fast>/seed0")):
        page.get_by_role("button", name=column).click()
        expect(names.first).to_have_text(first)
    page.get_by_role("button", name="learning_rate").click()
    expect(names.first).to_contain_text("slow")
    expect(names.last).to_have_text("alone")


def state(at, digest, fresh=None):
    return ("state", None, {"at": at, "state": {"weights": {"digest": digest, "fresh": fresh}}})


def test_a_first_episode_is_drawn_though_it_makes_no_curve(server, page):
    run = FakeTrainer(server).send([21], {signals.EPISODE_RETURN: [21]})["run"]
    page.visit(f"#/runs/{run['id']}")
    figure = Chart(page, "reward").figure(lambda figure: "single episodes" in figure["traces"])
    assert drawn(figure["traces"]["single episodes"]) == [(21, 21)]


def test_no_line_joins_one_training_to_the_next(server, page):
    for digest, fresh in (("new", True), ("trained", False), ("new", True)):
        trainer = FakeTrainer(server, "cell", start_counter=0)
        returns = {signals.EPISODE_RETURN: np.arange(20.0)}
        run = trainer.send(np.arange(1, 21), returns, [state("start", digest, fresh)])["run"]
        trainer.send(events=[state("latest", "trained")])
        trainer.end()
    page.visit(f"#/runs/{run['id']}")
    name = "from episodes, with 95% band"
    steps = Chart(page, "reward").figure(lambda figure: name in figure["traces"])["traces"][name][
        "x"
    ]
    assert [steps[index - 1] for index, step in enumerate(steps) if step is None] == [40, 60]


def test_trainings_are_overlaid_and_a_child_links_to_its_parent(server, page):
    for seed in (1, 2):
        trainer = FakeTrainer(server, "cell", start_counter=0)
        events = [state("start", "new", True), ("config", 0, {"seed": seed})]
        trainer.send([10, 20], {signals.REWARD_MEAN: np.array([1, 2]) * seed}, events)
        trainer.send(events=[state("latest", f"trained{seed}")])
        trainer.end()
    child = FakeTrainer(server, "child").send(events=[state("start", "trained2", False)])
    page.visit(f"#/runs/{child['run']['id']}")
    expect(page.locator(".facts")).to_contain_text("from the weights of cell at step 40")
    page.get_by_role("link", name="cell").click()
    page.get_by_role("link", name="Overlay trainings").click()
    names = [f"cell: training {seed}, seed {seed}" for seed in (1, 2)]
    traces = Chart(page, "reward").figure(lambda figure: names[0] in figure["traces"])["traces"]
    assert [drawn(traces[name]) for name in names] == [[(10, 1), (20, 2)], [(10, 2), (20, 4)]]
    expect(page.locator(".differences tbody tr")).to_have_text(["seed12"])
