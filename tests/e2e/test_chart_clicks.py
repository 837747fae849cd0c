"""A click on a chart opens the calls of the series under the pointer."""

from urllib.parse import parse_qs, urlsplit

from tests.support.members import T0, event, model_call

# Returns the centre of each visible bar or marker. In this test, each series has only one.
FIND_SHAPE_CENTRES = """() => [...document.querySelector(".chart").querySelectorAll(".trace .point")]
    .map((shape) => shape.getBoundingClientRect()).filter((box) => box.height > 1)
    .map((box) => [box.x + box.width / 2, box.y + box.height / 2])"""


def params_after_clicks(page, address, name):
    """Click each series in turn, and return the query parameter `name` of each page, or "-" if absent."""
    param_values, centres = [], [None]
    while len(param_values) < len(centres):
        page.goto(address)
        page.wait_for_function("() => document.querySelector('.chart').on")  # Plotly adds `on` as it draws
        centres = page.evaluate(FIND_SHAPE_CENTRES)
        page.mouse.move(*centres[len(param_values)])
        page.wait_for_selector(".hoverlayer .legend")
        with page.expect_navigation():
            page.mouse.click(*centres[len(param_values)])
        param_values.append(" ".join(parse_qs(urlsplit(page.url).query).get(name, ["-"])))
    return param_values


def test_each_segment_and_line_opens_its_own_calls(server, new_page):
    api = server.api(project="clicks", user="clicker")
    usage = {"model": "gpt-4o-mini", "input_tokens": 1000, "output_tokens": 0}
    events = [
        event(trace_id="fault", status="failed", error_class="system"),
        event(trace_id="business", status="failed", error_class="business"),
        model_call("chooser", input_tokens=1000, at=1),  # routing cost
        event(at=2, usage=usage),  # cost inside a skill
        model_call(
            "chat", input_tokens=1000, trace_id="chat"
        ),  # the cost of answering, which belongs to no call
    ]
    api.post("/api/v1/events", json=events).raise_for_status()
    api.wait_until_stored()
    page = server.sign_in(new_page(), "clicker")
    overview = f"{server.url}/p/clicks?from={T0:%Y-%m-%dT%H:%M}Z&to={T0:%Y-%m-%dT%H}:10Z"

    assert params_after_clicks(page, overview, "error_class") == [
        "system param permission unknown",
        "business",
        "-",
    ]
    assert page.locator("#calls tbody tr").count() == 1
    assert params_after_clicks(page, f"{overview}&metric=success_rate", "status") == ["-", "failed"]
    assert params_after_clicks(page, overview.replace("?", "/cost?"), "spent_on") == [
        "inside",
        "routing",
        "-",
    ]
