"""A change must survive a poll or a second click that the browser sends with a stale URL.

The tests intercept the browser's timers and WebSocket, so each message has a deterministic order.
"""

import re
from itertools import count

import pytest
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

from benchmarks.browser_driver import wait_until_idle
from ncore.data.generate import planted_graph
from tests.browser.actions import get_main

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect

_SEEDS = count(100)
# Streamlit sends a widget change from a timeout, and the sidebar's poll from a 1000 ms interval.
# `flushMessage()` sends the oldest intercepted message.
_INTERCEPT_TIMERS = """
const [nativeTimeout, nativeInterval, nativeSend] = [setTimeout, setInterval, WebSocket.prototype.send];
const sendsWidgets = callback => String(callback).includes('sendUpdateWidgetsMessage');
window.outbox = [];
window.flushMessage = () => outbox.shift()();
window.setInterval = (callback, ms) =>
    sendsWidgets(callback) && ms === 1000 ? (window.poll = callback, 0) : nativeInterval(callback, ms);
window.setTimeout = (callback, ...rest) => {
    if (!sendsWidgets(callback) || !window.pollOrder) return nativeTimeout(callback, ...rest);
    const order = window.pollOrder;
    window.pollOrder = null;
    return nativeTimeout(() => {
        WebSocket.prototype.send = function (data) { outbox.push(nativeSend.bind(this, data.slice())); };
        order === 'before' ? (poll(), callback()) : (callback(), poll());
        WebSocket.prototype.send = nativeSend;
    });
};
"""
# Buffers the server's messages while `paused` is true.
_INTERCEPT_SOCKET = """
Object.assign(window, {inbox: [], paused: false});
window.WebSocket = class extends WebSocket {
    constructor(...args) {
        super(...args);
        this.addEventListener('message', event => {
            if (!paused) return;
            event.stopImmediatePropagation();
            inbox.push(() => this.dispatchEvent(new MessageEvent('message', {data: event.data})));
        });
    }
};
"""


@pytest.fixture
def open_polling_page(dashboard, save_test_graph, page):
    """Return a function that opens a page on a new graph. Its refiner starts only if the test polls."""
    page.add_init_script(f"{{{_INTERCEPT_SOCKET}{_INTERCEPT_TIMERS}}}")
    seed = next(_SEEDS)
    save_test_graph(str(seed), planted_graph(nodes=120, seed=seed))

    def open_page(name):
        socket = connect_page(page, f"{dashboard}/{name}?graph=saved:{seed}")
        wait_until_idle(page)
        page.wait_for_function("window.poll !== undefined")
        return socket

    return open_page


def connect_page(page, url):
    """Open `url`, and return the page's WebSocket."""
    with page.expect_websocket() as connection:
        page.goto(url)
    return connection.value


def click_option(page, label, option):
    """Select `option` in the select box `label`, without waiting for the server."""
    box = page.get_by_role("combobox", name=label, exact=True)
    box.click()
    box.fill(option)
    page.get_by_role("option").filter(has_text=option).first.click()


def expect_script_run(socket):
    """Return a context manager that waits until the server reports the end of a script run."""
    return socket.expect_event(
        "framereceived", lambda payload: ForwardMsg.FromString(payload).HasField("script_finished")
    )


def race_with_poll(page, socket, order, action):
    """Send a poll "before" or "after" the change that `action` makes, both with the old URL."""
    page.evaluate("order => window.pollOrder = order", order)
    action()
    page.wait_for_function("outbox.length === 2")
    for _ in range(2):
        with expect_script_run(socket):
            page.evaluate("flushMessage()")
    wait_until_idle(page)


def run_within_round_trip(page, socket, *actions):
    """Let the server process each of `actions` in turn, before the browser receives any response."""
    page.evaluate("paused = true")
    for action in actions:
        with expect_script_run(socket):
            action()
    page.evaluate("paused = false; inbox.splice(0).forEach(deliver => deliver())")
    wait_until_idle(page)


def test_poll_sent_before_a_change_does_not_consume_it(open_polling_page, page):
    socket, main = open_polling_page("overview"), get_main(page)
    race_with_poll(page, socket, "before", lambda: click_option(page, "Split", "3"))
    expect(main).to_contain_text("The result on split 3")
    assert "split=3" in page.url
    assert page.get_by_role("combobox", name="Split").input_value() == "3"


def test_poll_sent_before_a_chart_click_does_not_consume_it(open_polling_page, page, click_point):
    socket = open_polling_page("find")
    race_with_poll(page, socket, "before", lambda: click_point("find_map", 16))
    assert "node=16" in page.url
    assert "node=16" in page.get_by_role("link", name="Explain a node").get_attribute("href")


def test_late_poll_that_reruns_the_page_does_not_restore_the_old_node(open_polling_page, page, new_page):
    socket, main = open_polling_page("explain"), get_main(page)
    other_page = new_page()  # its session trains the refiner, so the next poll in `page` reruns the script
    other_page.goto(page.url)
    wait_until_idle(other_page, refiner=True)
    race_with_poll(page, socket, "after", main.get_by_role("button", name="Random node").click)
    expect(page.get_by_test_id("stSidebar")).to_contain_text(re.compile("Gate (open|closed)"))
    wait_until_idle(page)
    assert "node=" in page.url
    assert f"Node {page.url.partition('node=')[2]} is classed" in main.inner_text()


def test_second_click_within_a_round_trip_does_not_revert_the_first(open_polling_page, page):
    socket, main = open_polling_page("find"), get_main(page)
    tab = main.get_by_role("tab", name="Confusion matrix")
    run_within_round_trip(page, socket, lambda: click_option(page, "Split", "3"), tab.click)
    expect(main.get_by_role("combobox", name="Cell")).to_be_visible()
    assert "split=3" in page.url
    assert page.get_by_role("combobox", name="Split").input_value() == "3"

    # Return to a URL like the one that the second click sent, but this time as a navigation. The open tab
    # is in the URL too, so it has a history entry of its own.
    for _ in range(3):
        page.go_back()
        if "split=3" not in page.url:
            break
        wait_until_idle(page)
    expect(page.get_by_role("combobox", name="Split")).to_have_value("0")


def test_stale_url_does_not_revert_the_parameters_of_the_links_page(dashboard, page):
    page.add_init_script(f"{{{_INTERCEPT_SOCKET}}}")
    # With an unknown source graph, the page renders its selectors but trains no model.
    socket = connect_page(page, f"{dashboard}/links?view=transfer&source=missing&target=karate")
    main = get_main(page)
    expect(main).to_contain_text("missing")
    wait_until_idle(page)
    view_button = main.get_by_role("radio", name="Transfer matrix")
    run_within_round_trip(
        page, socket, lambda: click_option(page, "Target: find links in", "Digits"), view_button.click
    )
    expect(main).to_contain_text("Choose two or more graphs")
    assert "view=matrix" in page.url
    assert "target=digits" in page.url
