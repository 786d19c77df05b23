"""The page, in headless Chromium."""

import itertools
import json
import random
import re
import shutil

import pytest

import nnefkit
from nnefkit.draw.page import as_html, model_view
from support import floats, graph_text, invoke

from .networks import MARKUP, hostile, residual

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
BOUNDS = "boxes => boxes.map(box => box.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def tab():
    path = shutil.which("chromium") or pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        yield browser.new_page(viewport={"width": 1300, "height": 1000}, reduced_motion="reduce")
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page. The test fails if that logs an error or asks for any other file."""
    trouble, path = [], tmp_path / "page.html"
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "request": lambda request: request.url == path.as_uri() or trouble.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def show(text):
        path.write_text(text, encoding="ascii", newline="\r\n")
        tab.goto(path.as_uri())
        return tab

    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []


def names(page, selector):
    return page.eval_on_selector_all(selector, "boxes => boxes.map(box => box.dataset.name)")


def find(page, query):
    page.fill("#search", query)
    page.keyboard.press("Enter")
    return page.inner_text("#panel")


def test_layers_open_on_a_click_and_a_search_leads_to_a_statement(show, tmp_path):
    residual().save(tmp_path / "m")
    page = show(invoke("graph --format html --depth 0", tmp_path / "m").out)
    closed = names(page, ".box.closed")
    page.click('.box[data-name="blocks.1"]')
    assert "sum1" in names(page, ".box.closed") and "sum0" not in names(page, ".box")
    page.click('.heading[data-name="blocks.1"] .toggle')
    assert names(page, ".box.closed") == closed

    panel = find(page, "blocks.2.down.weight")
    assert names(page, ".box.selected") == ["down2"] and "float32[2, 4]" in panel
    assert "down2 = matmul(act2, down_w2);" in panel
    assert f"{floats(4, 4, seed=4).std() / 4:.4g}" in panel
    page.click('.box[data-name="act2"] .toggle')
    page.click(".box.closed:has-text('sigmoid')")
    assert "sigmoid(x)" in page.inner_text("#panel")


def test_a_diff_colours_its_changes_and_plots_the_error(show):
    new = residual([0, 7, 1, 2], ("act3 = swish", "act3 = relu"))
    result = nnefkit.diff(residual(), new).run_both()
    page = show(result.to_html())
    assert page.locator("#plot circle").count() == len(result.run.tensors) > 0
    assert "blocks.3" in page.text_content("#plot")
    assert page.locator("#panel .group").count() == len(result.groups) == 2
    page.click("#panel .group:has-text('relu')")
    assert names(page, ".box.match") == ["act3"]
    for _ in range(2):
        page.click("#deeper")
    assert sorted(names(page, ".operation.added")) == ["act1", "down1", "sum1", "up1"]
    assert names(page, ".operation.changed") == ["act3"]
    panel = find(page, "act3")
    assert "act2 = swish(up2);" in panel and "act3 = relu(up3);" in panel
    page.locator("#plot circle").last.click()
    assert "tanh" in page.inner_text("#panel h2")

    page = show(nnefkit.diff(residual([0, 7, 1, 2]), residual()).to_html())
    assert names(page, ".layer.removed")[0] == "blocks.1 (old)" and page.is_hidden("#plot")
    assert page.locator(".edge.removed").count() >= 2


def test_a_change_in_a_fragment_shows_inside_each_call(show):
    page = show(nnefkit.diff(residual(), residual(edit=("sigmoid", "tanh"))).to_html())
    for _ in range(3):
        page.click("#deeper")
    assert page.locator(".closed.changed .title").all_text_contents() == ["tanh"] * 3


def test_text_from_a_model_stays_text(show):
    for text in (
        as_html([model_view(hostile())]),
        nnefkit.diff(hostile("abs"), hostile()).to_html(),
    ):
        page = show(text)
        assert MARKUP in find(page, "mul") and "onerror" in find(page, "relu")
        assert page.locator("img").count() == 0 and page.locator("script").count() == 2


@pytest.mark.parametrize("seed", range(3))
def test_no_boxes_overlap_even_where_layers_form_cycles(show, seed):
    chance, tensors, lines = random.Random(seed), ["x"], []
    for i in range(40):
        label = f"{chance.choice('abc')}.{chance.choice('de')}.n{i}.weight"
        lines.append(f"w{i} = variable(shape = [2], label = '{label}');")
        lines.append(
            f"t{i} = clamp({chance.choice(tensors)}, {chance.choice(tensors[-3:])}, w{i});"
        )
        tensors.append(f"t{i}")
    model = nnefkit.loads(graph_text("\n".join(lines), {"x": (2,)}, "t39"))
    for depth, least in ((0, 5), (5, 42)):
        page = show(as_html([model_view(model, depth=depth)]))
        boxes = page.eval_on_selector_all(".box.closed > rect", BOUNDS)
        assert len(boxes) == least
        for a, b in itertools.combinations(boxes, 2):
            apart = a["right"] < b["left"] or b["right"] < a["left"]
            assert apart or a["bottom"] < b["top"] or b["bottom"] < a["top"]


def test_the_data_is_json_whatever_the_weights_hold():
    body = "w = variable(shape = [3], label = 'w'); y = x * w;"
    weights = {"w": floats(3) * [float("nan"), float("inf"), 1]}
    text = as_html([model_view(nnefkit.loads(graph_text(body, {"x": (3,)}), weights))])
    data = re.search(r'application/json">(.*)</script>', text)[1]
    weight = json.loads(data, parse_constant=pytest.fail)[0]["constants"][0]["weight"]
    assert (weight["nan"], weight["infinite"]) == (1, 1)
