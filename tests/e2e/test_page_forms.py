"""Every link and form on the demo's pages sends only what its route knows, since the rest is refused."""

from collections import Counter
from urllib.parse import parse_qs, urljoin, urlsplit

from django.test import RequestFactory
from django.urls import resolve

from skillops.api import unknown_names
from skillops.core.errors import InvalidRequest

# What forms.js would send, for each button of each form; and the addresses that the page holds.
READ_PAGE = """html => {
  const page = new DOMParser().parseFromString(html, "text/html");
  const calls = [];
  for (const form of page.forms) {
    const fields = [...form.elements].filter((one) => one.type !== "submit").map((one) => one.name);
    for (const button of [...form.elements].filter((one) => one.type === "submit")) {
      const { api, method = "POST" } = { ...form.dataset, ...button.dataset };
      const sent = [...(method === "DELETE" ? [] : fields), button.name].filter(Boolean);
      if (api) calls.push([method, api, sent]);
    }
  }
  const links = [...page.querySelectorAll("a[href], [hx-get]:not(form, [hx-include])")];
  return { calls, links: links.map((one) => one.getAttribute("hx-get") ?? one.getAttribute("href")) };
}"""
PAGES_OF_A_KIND = 2
EVERY_SKILL = ("rollouts/<", "changes/<")  # their forms depend on the state of the rollout


def refusal(method, address, fields=()):
    factory = RequestFactory()
    request = factory.get(address) if method == "GET" else factory.post(address, dict.fromkeys(fields, ""))
    request.method = method
    route = resolve(request.path_info).func
    view = route.cls(**route.initkwargs)
    view.setup(request)
    view.request = view.initialize_request(request)
    try:
        unknown_names.check_request(view, view.request, "demo-shop")
    except InvalidRequest as error:
        return f"{method} {resolve(request.path_info).route}: {error}"
    return None


def test_links_and_forms_name_only_what_is_known(demo_server, new_page):
    reader, client = new_page(), demo_server.signed_in()
    waiting, opened, kinds, refused, forms = ["/p/demo-shop"], set(), Counter(), set(), set()
    while waiting:
        address = waiting.pop(0)
        parts = urlsplit(address)
        route = resolve(parts.path).route
        names = {(route, name) for name in parse_qs(parts.query)}
        if names:
            is_new = not names <= set(kinds)
        else:
            is_new = kinds[route] < PAGES_OF_A_KIND or any(one in route for one in EVERY_SKILL)
        if address in opened or not is_new:
            continue
        opened.add(address)
        kinds.update(names or [route])
        answer = client.get(address, follow_redirects=True)
        assert answer.status_code == 200, address
        found = reader.evaluate(READ_PAGE, answer.text)
        links = [urljoin(address, link).partition("#")[0] for link in found["links"]]
        waiting += [link for link in links if link.startswith("/p/demo-shop")]
        refused |= {refusal("GET", link) for link in links if link.startswith("/api/v1/")}
        refused |= {refusal(*call) for call in found["calls"]}
        forms |= {resolve(urlsplit(call[1]).path).route for call in found["calls"]}
    assert refused == {None}
    assert len(forms) > 30
