"""A person at the station, in Chromium. Set SCREENSHOTS to a folder to keep what they look at."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tests.cell.web.cells import CHANGE, PASSWORD, PATIENCE_S

SIZES = [(1920, 1080), (1024, 600)]
SPILLING = """() => [document.documentElement, ...document.querySelectorAll(
    "main, header, nav, aside, .signal, .card")].filter((node) =>
    node.scrollWidth > node.clientWidth + 1
    || (node.matches(".signal") && node.scrollHeight > node.clientHeight + 1)
).map((node) => node.className || node.tagName)"""


class Person:
    def __init__(self, page, cell, name=None):
        """With the `name` of one of the cell's users, they begin signed in."""
        self.page, self.cell = page, cell
        if name:
            assert self.api("post", "session", name=name, password=PASSWORD).ok

    def api(self, method, path, **body):
        address = f"{self.cell.address}/api/{path}"
        return self.page.request.fetch(address, method=method, data=body or None, headers=CHANGE)

    def open(self, path):
        self.page.goto(self.cell.address + path)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def says(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def look(self, name):
        """At both sizes, nothing spills, and Stop can be pressed."""
        for width, height in SIZES:
            self.page.set_viewport_size({"width": width, "height": height})
            if folder := os.environ.get("SCREENSHOTS"):
                self.page.screenshot(path=Path(folder, f"{name}-{width}.png"))
            assert self.page.evaluate(SPILLING) == [], f"{name} at {width}"
            expect(self.page.locator("#stop")).to_be_in_viewport(ratio=1)
            self.page.locator("#stop").click(trial=True)

    def sign_in(self, name, password=PASSWORD):
        """On the sign-in page, or in the panel over another."""
        form = self.page.locator("#sign-in, #sign-in-panel")
        form.get_by_label("Name").fill(name)
        form.get_by_label("Password").fill(password)
        form.get_by_role("button", name="Sign in").click()

    def lose_session(self):
        """As a restart of the daemon does."""
        assert self.api("delete", "session").ok

    @contextmanager
    def slow_reply(self, pattern):
        """Holds back changes sent to this address until the block ends, and lists them."""
        held, holding = [], True

        def hold(route):
            if holding and route.request.method != "GET":
                held.append(route)
            else:
                route.fallback()

        self.page.route(pattern, hold)
        yield held
        deadline_s = time.monotonic() + PATIENCE_S
        while not held:
            assert time.monotonic() < deadline_s, f"nothing was sent to {pattern}"
            self.page.wait_for_timeout(20)
        holding = False
        for route in held:
            route.fallback()

    # On the Live page.

    def shows(self, word):
        expect(self.page.locator("#signal-word")).to_have_text(word)

    def press(self, name):
        with self.page.expect_response(f"**/api/commands/{name.lower()}") as answer:
            self.button(name).tap()
        assert answer.value.ok, answer.value.text()

    def in_demo_panel(self, name):
        self.button("Demo").tap()
        with self.page.expect_response("**/api/demo"):
            self.button(name).tap()
        self.button("Close").tap()

    def inspect(self, plant):
        self.shows("Ready")
        self.in_demo_panel(plant)
        self.press("Start")

    def unload(self):
        self.press("Stop")
        self.shows("Stopped")
        self.press("Reset")
