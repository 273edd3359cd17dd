"""examples/web builds, and reads the digits that are drawn on it in headless Chromium."""

import functools
import http.server
import os
import shutil
import threading

import numpy as np
import pytest

from support import needs
from support.builds import Build
from support.examples import UNTRACKED

pytestmark = pytest.mark.thorough

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def arc(x, y, width, height, start, end):
    """Part of an ellipse, by degrees clockwise from three o'clock."""
    angles = np.radians(np.linspace(start, end, 10))
    return [*zip(x + width * np.cos(angles), y + height * np.sin(angles), strict=True)]


# The strokes of each digit, in a square of side 1.
DIGITS = [
    [arc(0.5, 0.5, 0.3, 0.5, 270, -100)],
    [[(0.55, 0), (0.45, 1)]],
    [[*arc(0.48, 0.26, 0.28, 0.26, 190, 390), (0.18, 1), (0.85, 0.98)]],
    [[*arc(0.46, 0.23, 0.28, 0.23, 200, 450), *arc(0.46, 0.73, 0.32, 0.27, 270, 520)]],
    [[(0.3, 0), (0.15, 0.6), (0.85, 0.58)], [(0.68, 0.05), (0.64, 1)]],
    [[(0.3, 0), (0.25, 0.45), *arc(0.47, 0.69, 0.32, 0.31, 235, 510)], [(0.3, 0), (0.8, 0)]],
    [[*arc(0.68, 0.7, 0.45, 0.7, 270, 180), *arc(0.5, 0.73, 0.27, 0.27, 180, -180)]],
    [[(0.15, 0.02), (0.85, 0), (0.4, 1)]],
    [[*arc(0.5, 0.23, 0.24, 0.23, 90, 450), *arc(0.5, 0.73, 0.29, 0.27, 270, 630)]],
    [[*arc(0.48, 0.25, 0.27, 0.25, 0, -360), (0.68, 1)]],
]
EUROPEAN = [[[(0.25, 0.35), (0.6, 0), (0.6, 1)]], [*DIGITS[7], [(0.35, 0.52), (0.85, 0.52)]]]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    needs.program("clang")
    folder = tmp_path_factory.mktemp("example") / "web"
    shutil.copytree(needs.ROOT / "examples" / "web", folder, ignore=UNTRACKED)
    Build(folder).scons(CC="clang")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        needs.missing("needs the packages of requirements/ci.txt")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=needs.program("chromium"), args=OFFLINE)


def opened(browser, address, **device):
    page = browser.new_page(**device)
    page.goto(address)
    page.wait_for_selector("#scores li")
    return page


def on_pad(page, strokes, left, top, size):
    """The strokes in the window. The other arguments are shares of the pad."""
    pad = page.locator("#pad").bounding_box()
    corner = np.array([pad["x"], pad["y"]])
    return [(corner + pad["width"] * ([left, top] + size * np.array(stroke))).tolist() for stroke in strokes]


def read_with_mouse(page, strokes):
    page.click("#clear")
    for first, *others in strokes:
        page.mouse.move(*first)
        page.mouse.down()
        for point in others:
            page.mouse.move(*point)
        page.mouse.up()
    return page.inner_text("#answer")


def test_it_reads_each_digit_from_a_mouse(browser, address, tmp_path):
    page = opened(browser, address, viewport={"width": 900, "height": 640})
    assert [read_with_mouse(page, on_pad(page, digit, 0.15, 0.15, 0.7)) for digit in DIGITS] == [*"0123456789"]
    assert [read_with_mouse(page, on_pad(page, DIGITS[n], 0.7, 0.05, 0.25)) for n in (2, 4, 8)] == [*"248"]
    assert [read_with_mouse(page, on_pad(page, digit, 0.2, 0.2, 0.6)) for digit in EUROPEAN] == [*"17"]

    read_with_mouse(page, on_pad(page, DIGITS[3], 0.15, 0.15, 0.7))
    shares = [int(text.split()[-1][:-1]) for text in page.locator("#scores li").all_inner_texts()]
    assert shares[3] > 90 and abs(sum(shares) - 100) <= 5
    page.screenshot(path=os.environ.get("WEB_SCREENSHOT", tmp_path / "web.png"), animations="disabled")

    page.click("#clear")
    assert not page.inner_text("#answer").isdigit()


def test_it_reads_a_finger_on_a_phone_before_that_is_lifted(browser, address):
    page = opened(browser, address, viewport={"width": 375, "height": 667}, has_touch=True, is_mobile=True)
    screen = page.context.new_cdp_session(page)
    [stroke] = on_pad(page, DIGITS[7], 0.1, 0.3, 0.6)
    for number, (x, y) in enumerate(stroke):
        touch = {"type": "touchMove" if number else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        screen.send("Input.dispatchTouchEvent", touch)
    page.wait_for_selector("#answer:text-is('7')")
    assert page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [0, 375]


def test_it_says_what_to_do_if_the_model_is_not_built(browser, address):
    page = browser.new_page()
    page.route("**/reader.wasm", lambda route: route.fulfill(status=404))
    page.goto(address)
    page.wait_for_selector("#status:has-text('Cannot load')")
    assert "run scons first" in page.inner_text("#status")
