"""A learner's first hour in the real JupyterLab, and the site, in a real browser.

RLBOOK_BROWSER names the browser if it is not on the PATH. With RLBOOK_SHOTS, screenshots go to that folder.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import ipywidgets
import nbformat
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import rlbook as rl
from rlbook.course import book
from rlbook_tools import handout
from rlbook_tools.notebooks import generate

FOUND = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
BROWSER = os.environ.get("RLBOOK_BROWSER") or next(filter(None, FOUND), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="the browser tests need chromium on the PATH, or RLBOOK_BROWSER")
expect.set_options(timeout=120_000)


@pytest.fixture
def page():
    """It may reach this machine alone, and must not even try to go further."""
    with sync_playwright() as playwright:
        quiet = ["--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=BROWSER, args=quiet)
        page, asked = browser.new_page(viewport={"width": 1280, "height": 900}), []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: asked.append(request.url))
        yield page
        browser.close()
    assert not [url for url in asked if not re.match(r"(http://127\.0\.0\.1:|file:|data:|blob:)", url)]


def shot(page, name, of=None):
    if folder := os.environ.get("RLBOOK_SHOTS"):
        for theme in ("dark", "light"):
            page.emulate_media(color_scheme=theme)
            page.wait_for_timeout(3000)
            of and of.evaluate("cell => cell.scrollIntoView()")  # a new theme moves the page
            page.wait_for_timeout(500)
            page.screenshot(path=Path(folder, f"{name}-{theme}.png"))


@pytest.fixture
def lab(tmp_path):
    """`rlbook start` on chapter 04, with all but its first exercise done. It yields the notebook's address."""
    (folder := tmp_path / "my work").mkdir()
    notebook = nbformat.reads(handout.blank(["04"])["04_advantages.ipynb"].decode(), 4)
    for cell, solved in zip(notebook.cells, generate(*book.sources(["04"]), solved=True).cells, strict=True):
        cell.source = cell.source if cell.source.startswith("def td_errors") else solved.source
    notebook.cells.append(nbformat.v4.new_code_cell("# mine"))
    nbformat.write(notebook, folder / "04_advantages.ipynb")
    for name, settings in {
        "apputils-extension/themes": {"adaptive-theme": True},
        "notebook-extension/tracker": {"windowingMode": "none", "codeCellConfig": {"autoClosingBrackets": False}},
    }.items():
        (path := tmp_path / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings").parent.mkdir(
            parents=True
        )
        path.write_text(json.dumps(settings))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    own = {"JUPYTER_CONFIG_DIR": tmp_path / "config", "JUPYTER_DATA_DIR": tmp_path / "data", "IPYTHONDIR": tmp_path}
    own["HOME"] = tmp_path  # the terminal's shell reads and writes files there
    variables = os.environ | {name: str(path) for name, path in own.items()} | {"RLBOOK_BUDGET": "quick"}
    variables["PATH"] = os.defpath  # as after the bootstrap, no environment is active
    command = [sys.executable, "-m", "rlbook", "start", folder, "--no-browser", "--port", str(port)]
    with (log := tmp_path / "log").open("w") as file:
        server = subprocess.Popen(command, env=variables, stdout=file, stderr=file)
    try:
        while not (found := re.search(r"(http://127\.0\.0\.1:\d+)/lab\S*(\?token=\w+)", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        yield f"{found[1]}/lab/tree/04_advantages.ipynb{found[2]}", folder
    finally:
        for process in [*psutil.Process(server.pid).children(recursive=True), server]:
            with contextlib.suppress(psutil.NoSuchProcess):  # it ended with its parent
                process.kill()
        server.wait()


def run_all(page):
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu [data-command='runmenu:run-all']").click()


def test_a_learner_in_jupyterlab(lab, page):
    address, _ = lab

    def cell(text):
        return page.locator(".jp-CodeCell").filter(has=page.locator(".cm-content", has_text=text)).first

    def idle():
        expect(page.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
        expect(page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute("data-status", "idle")

    def write(target, code):
        target.locator(".cm-content").click()
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.insert_text(code)
        page.keyboard.press("Control+Enter")

    page.goto(address)
    # The notebook's indicator also says "idle" before there is a kernel, when "Run All" does nothing.
    expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")
    expect(page.get_by_text("Jupyter news")).to_have_count(0)
    shot(page, "opened")
    run_all(page)
    expect(check := cell("rl.check(td_errors)")).to_contain_text("td_errors is not written yet")
    head = "def td_errors(reward, value, next_value, discount):\n    return reward + discount * next_value"
    write(cell("def td_errors"), head)
    write(check, "rl.check(td_errors)")
    expect(check).to_contain_text("You return the one-step target")
    expect(check).not_to_contain_text("Traceback")
    check.scroll_into_view_if_needed()
    shot(page, "wrong")

    write(cell("def td_errors"), f"{head} - value")
    run_all(page)
    expect(check).to_contain_text("td_errors passes all")
    expect((last := page.locator(".jp-CodeCell").last).locator(".jp-InputPrompt")).to_have_text(re.compile(r"\d"))
    idle()
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)

    slider = page.locator(".jp-CodeCell").filter(has=page.locator(".noUi-handle")).first
    before = (picture := slider.locator("img.widget-image")).screenshot()
    source = picture.get_attribute("src")
    slider.locator(".noUi-handle").first.press("ArrowLeft")
    expect(picture).not_to_have_attribute("src", source)
    expect(picture).to_have_js_property("complete", True)
    assert picture.screenshot() != before
    shot(page, "slider")

    train = "run = rl.train(learner, poles, {}, watch=[rl.plots.Live()])"
    write(last, f'poles = rl.make("CartPole-v1", 8)\nlearner = rl.A2C(poles, advantage=gae)\n{train.format(10**9)}')
    drawn = (live := last.locator(".jp-RenderedImage img")).get_attribute("alt")
    expect(live).not_to_have_attribute("alt", drawn)  # it names the steps so far
    shot(page, "training", last)
    page.locator("[data-command='notebook:interrupt-kernel']").click()
    expect(last).to_contain_text("The agent and its history are intact")
    expect(last.locator(".jp-OutputArea")).to_contain_text(train.format(10**9))  # the line to go on with
    idle()
    shot(page, "interrupted", last)
    kept = 'run["entropy"].steps.tolist() == list(range(128, learner.steps + 1, 128))'
    write(
        last,
        f'before = learner.steps\n{train.format(256)}\nprint("went on", before > 0, learner.steps - before, {kept})',
    )
    expect(last.locator(".jp-OutputArea")).to_contain_text("went on True 256 True")

    with page.expect_response(lambda answer: answer.request.method == "PUT" and "/contents/04_" in answer.url):
        page.keyboard.press("ControlOrMeta+s")
    # The server's output is a file here, which is when Jupyter would start a login shell.
    printed = in_terminal(page, "rlbook progress")
    assert re.search(r"04_advantages +5 of 5", printed), printed


def in_terminal(page, command):
    """Type a command into a new terminal of JupyterLab's, and return what it shows."""
    page.get_by_role("menuitem", name="File", exact=True).click()
    page.locator(".lm-Menu").get_by_text("New", exact=True).click()
    with page.expect_websocket(lambda socket: "/terminals/" in socket.url) as opened:
        page.locator(".lm-Menu [data-command='terminal:create-new']").click()
    frames = []  # the terminal is drawn on a canvas, so read what it is sent
    opened.value.on("framereceived", lambda frame: frames.append(json.loads(frame)))

    def shown():
        return "".join(frame[1] for frame in frames if frame[0] == "stdout")

    expect(page.locator(".xterm-helper-textarea")).to_be_focused()
    page.keyboard.type(f"{command}; echo status $?\n")
    while not re.search(r"status \d", shown()):
        opened.value.wait_for_event("framereceived")
    return shown()


WIDGETS = """\
import ipywidgets, rlbook as rl

def draw(slope=1):
    ax = rl.plots.axes("x", "y")
    ax.plot([0, 1], [0, slope])
    return ax

print("ipywidgets", ipywidgets.__version__)
display(rl.slider(draw, slope=[-1, 1], alt="A line."))
rl.play(rl.RandomAgent(rl.make("CartPole-v1")), "CartPole-v1", seed=0, max_steps=3)"""


def test_widgets_follow_their_sliders(lab, page):
    """The bootstrap runs this under ipywidgets 7 too."""
    expect(output := open_with(WIDGETS, lab, page)).to_contain_text(f"ipywidgets {ipywidgets.__version__}")
    expect(handles := output.locator(".noUi-handle, .ui-slider-handle")).to_have_count(2)  # in version 8, and in 7
    source = (picture := output.locator("img.widget-image").first).get_attribute("src")
    handles.first.press("ArrowLeft")
    expect(picture).not_to_have_attribute("src", source)
    expect(picture).not_to_have_js_property("naturalWidth", 0)
    handles.last.press("ArrowRight")
    expect(output.locator("tr", has_text="return so far").locator("td")).to_have_text("2")
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
    shot(page, f"widgets-{ipywidgets.__version__}")


def open_with(code, lab, page):
    """Run a notebook that has this one cell, and return the cell's output."""
    address, folder = lab
    notebook = nbformat.read(folder / "04_advantages.ipynb", 4)
    notebook.cells = [nbformat.v4.new_code_cell(code)]
    nbformat.write(notebook, folder / "04_advantages.ipynb")
    page.goto(address)
    expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")
    page.locator(".jp-CodeCell .cm-content").click()
    page.keyboard.press("Control+Enter")
    return page.locator(".jp-OutputArea")


BOARD = """from rlbook.course.notebooks import from_chapter
Board, FOUR, AlphaZero, searching = (from_chapter("33", x) for x in ("Board", "FOUR", "AlphaZero", "searching"))
Board(FOUR, searching(AlphaZero(FOUR, seed=0), 400)).widget"""


def test_the_reader_plays_connect_four_to_its_end_and_starts_again(lab, page):
    expect(output := open_with(BOARD, lab, page)).to_contain_text("Your move.")
    cells, status = output.locator("button[title^='Row']"), output.locator(".widget-label").last
    expect(cells).to_have_count(30)
    cells.nth(2).click()  # a stone falls from the top row to the bottom
    expect(cells.nth(26)).to_have_text("●")
    for turn in range(1, 16):
        expect(cells.filter(has_text="●")).to_have_count(turn)
        expect(cells.filter(has_text="■")).to_have_count(turn)
        expect(status).not_to_contain_text("thinking")
        if status.inner_text() != "Your move.":
            break
        cells.nth([text.strip() for text in cells.all_inner_texts()].index("·")).click()
    expect(status).to_have_text("The agent wins.")
    shot(page, "connect-four")
    output.get_by_role("button", name="New game").click()
    expect(cells.filter(has_text=re.compile("[●■]"))).to_have_count(0)
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)


def reopen(lab, page):
    """Save the notebook, shut its kernel down, and load it again."""
    with page.expect_response(lambda answer: answer.request.method == "PUT" and "/contents/04_" in answer.url):
        page.keyboard.press("ControlOrMeta+s")
    page.get_by_role("menuitem", name="Kernel", exact=True).click()
    page.locator(".lm-Menu [data-command='kernelmenu:shutdown']").click()
    expect(page.locator("#jp-main-statusbar")).to_contain_text("No Kernel")
    page.goto(lab[0])
    expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")


def test_a_replay_plays_to_its_end_and_again_and_its_pictures_outlive_the_kernel(lab, page):
    train = 'rl.train(rl.A2C(env := rl.make("CartPole-v1")), env, 64)\n'
    code = WIDGETS.replace("max_steps=3", "max_steps=5").replace("display(rl.slider", train + "display(rl.slider")
    page.set_viewport_size({"width": 800, "height": 1300})
    output = open_with(code, lab, page)
    step = output.locator(".widget-readout").last
    play = output.get_by_role("button", name="Play")

    play.click()  # CartPole is played three steps at a time, which five is no multiple of
    expect(step).to_have_text("5")
    expect(output.locator("tr")).to_have_text([re.compile(r"return\s*5")])
    shot(page, f"replay-{ipywidgets.__version__}")
    page.evaluate(
        """step => new MutationObserver(() => (window.seen ??= []).push(step.textContent))
        .observe(step, {childList: true, characterData: true})""",
        step.element_handle(),
    )
    play.click()
    page.wait_for_function("window.seen?.includes('3') && window.seen.at(-1) == '5'")
    output.get_by_role("button", name="Rewind").click()
    expect(step).to_have_text("0")

    table = output.locator("table").bounding_box()
    assert table["x"] + table["width"] <= 800
    assert output.locator(".slider-container").last.bounding_box()["width"] > 200

    reopen(lab, page)
    expect(output.locator(".jp-RenderedImage img")).to_have_count(2)
    expect(output).not_to_contain_text(re.compile("widget:|step/s"))
    shot(page, f"reopened-{ipywidgets.__version__}")


def test_a_review_is_scored_and_is_folded_text_once_saved(lab, page):
    output = open_with('import rlbook as rl\nrl.course.review("04")', lab, page)
    first, second, *_ = rl.course.review("04").questions
    for number, (question, wanted) in enumerate([(first, True), (second, False)]):
        letter, choice = next((x, y) for x, y in zip("ABC", question.choices, strict=True) if y.is_right == wanted)
        output.get_by_role("button", name=letter, exact=True).nth(number).click()
        expect(output).to_contain_text(choice.why.replace("`", ""))
    expect(output).to_contain_text("Score: 1 of 2 right at the first try.")
    shot(page, f"review-{ipywidgets.__version__}")
    reopen(lab, page)
    expect(output.locator("details").first).to_be_visible()
    expect(output.locator("details p").first).to_be_hidden()


def test_the_offered_line_for_borrowing_lets_run_all_through(lab, page):
    address, _ = lab
    page.goto(address)
    expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")
    run_all(page)
    check = page.locator(".jp-CodeCell").filter(has=page.locator(".cm-content", has_text="rl.check(td_errors)"))
    expect(output := check.locator(".jp-OutputArea")).to_contain_text("into the check's own cell")
    offered = output.inner_text().strip().splitlines()[-1].strip()
    check.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+Home")
    page.keyboard.insert_text(f"{offered}\n")
    run_all(page)
    expect(page.locator(".jp-OutputArea", has_text="gae passes all")).to_have_count(1)


def test_the_table_of_an_env_with_turns_fits_the_window_and_does_not_jump(lab, page):
    code = 'import rlbook as rl\nenv = rl.make("rlbook/Cutting-v0")\nrl.play(rl.PPO(env, seed=0), env, seed=0)'
    output = open_with(code, lab, page)
    handle = output.locator(".noUi-handle")
    heights = set()
    for step in "123":
        handle.press("ArrowRight")
        expect(output.locator(".widget-readout")).to_have_text(step)
        heights.add(output.bounding_box()["height"])
    shot(page, "turns")
    assert len(heights) == 1 and heights.pop() < 600


PAGE_FAULTS = """async () => {
    await window.MathJax?.startup.promise;
    const all = (selector) => [...document.querySelectorAll(selector)];
    const faults = all("mjx-merror, mjx-mtext[style*='color: red'], .math:not(:has(mjx-container))")
        .map((element) => `maths: ${element.closest(".math").textContent}`);
    if (document.documentElement.scrollWidth > innerWidth) faults.push("wider than the screen");
    for (const picture of all("article img")) {
        picture.loading = "eager";
        await picture.decode().catch(() => faults.push(`picture: ${picture.src}`));
        if (picture.getBoundingClientRect().right > innerWidth) faults.push(`too wide: ${picture.src}`);
    }
    return faults;
}"""


def test_every_page_of_the_site_on_a_phone(site, page):
    faults = []
    page.on("pageerror", lambda error: faults.append((page.url, error.message)))
    # A picture that is still loading when the next page opens is aborted, which is no fault.
    page.on("requestfailed", lambda request: "ABORTED" in request.failure or faults.append(request.url))
    page.set_viewport_size({"width": 390, "height": 800})
    for path in sorted(site.rglob("*.html")):
        if "_static" not in path.parts:
            page.goto(path.as_uri())
            faults += [(path.name, fault) for fault in page.evaluate(PAGE_FAULTS)]
    assert not faults


def test_a_reader_on_the_site(site, page):
    page.goto((site / "index.html").as_uri())
    shot(page, "site-front")
    page.locator(".bd-docs-nav").get_by_role("link", name="04 · ").click()

    expect(answer := page.locator(".tag_hide-input pre").first).to_be_hidden()
    page.get_by_text("The worked answer. Try it yourself first.").first.click()
    expect(answer).to_contain_text("return reward + discount")

    slider = page.locator(".slider").first
    before = slider.locator("img").screenshot()
    slider.locator("input").press("End")
    expect(slider.locator("output")).to_have_text("1")
    slider.locator("img").evaluate("picture => picture.decode()")
    assert slider.locator("img").screenshot() != before
    shot(page, "site-slider")

    (replay := page.get_by_alt_text("an episode of").first).evaluate("picture => picture.scrollIntoView()")
    assert len({replay.screenshot() for _ in range(8)}) > 1

    assert page.locator("article pre").evaluate_all("all => all.every(x => x.scrollWidth <= x.clientWidth)")
    page.locator("a.term", has_text="eligibility trace").click()
    expect(page).to_have_url(re.compile("glossary.html#term-Eligibility-trace"))


def test_the_sites_search_finds_the_chapter(site, page):
    for query, chapter in {"epsilon-greedy": "02", "normalization": "06", "clipped objective": "06"}.items():
        page.goto(f"{(site / 'search.html').as_uri()}?q={query}")
        expect(page.locator("#search-results")).to_contain_text("Search finished")
        assert any(hit.startswith(f"{chapter} · ") for hit in page.locator("ul.search a").all_inner_texts()[:3]), query
