"""Every link and form on the demo's pages sends only the parameters and fields that its route declares."""

from collections import Counter
from urllib.parse import parse_qs, urljoin, urlsplit

from django.test import RequestFactory
from django.urls import resolve

from skillops.api import unknown_names
from skillops.core.errors import InvalidRequest

# Returns the API calls that forms.js would make, one for each button of each form, and the page's links.
READ_PAGE = """html => {
  const page = new DOMParser().parseFromString(html, "text/html");
  const calls = [];
  for (const form of page.forms) {
    const fields = [...form.elements].filter((item) => item.type !== "submit").map((item) => item.name);
    for (const button of [...form.elements].filter((item) => item.type === "submit")) {
      const { api, method = "POST" } = { ...form.dataset, ...button.dataset };
      const sent = [...(method === "DELETE" ? [] : fields), button.name].filter(Boolean);
      if (api) calls.push([method, api, sent]);
    }
  }
  const links = [...page.querySelectorAll("a[href], [hx-get]:not(form, [hx-include])")];
  return { calls, links: links.map((link) => link.getAttribute("hx-get") ?? link.getAttribute("href")) };
}"""
MAX_PAGES_PER_ROUTE = 2
ROUTES_VISITED_IN_FULL = ("rollouts/<", "changes/<")  # their forms depend on the state of the rollout


def refusal(method, address, fields=()):
    """Return why the API would refuse this request's parameter or field names, or None."""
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
    parser_page, client = new_page(), demo_server.signed_in()
    to_visit, visited, visit_counts, refusals, form_routes = ["/p/demo-shop"], set(), Counter(), set(), set()
    while to_visit:
        address = to_visit.pop(0)
        parts = urlsplit(address)
        route = resolve(parts.path).route
        route_params = {(route, name) for name in parse_qs(parts.query)}
        if route_params:
            is_new = not route_params <= set(visit_counts)
        else:
            is_new = visit_counts[route] < MAX_PAGES_PER_ROUTE or any(
                prefix in route for prefix in ROUTES_VISITED_IN_FULL
            )
        if address in visited or not is_new:
            continue
        visited.add(address)
        visit_counts.update(route_params or [route])
        response = client.get(address, follow_redirects=True)
        assert response.status_code == 200, address
        page_contents = parser_page.evaluate(READ_PAGE, response.text)
        links = [urljoin(address, link).partition("#")[0] for link in page_contents["links"]]
        to_visit += [link for link in links if link.startswith("/p/demo-shop")]
        refusals |= {refusal("GET", link) for link in links if link.startswith("/api/v1/")}
        refusals |= {refusal(*call) for call in page_contents["calls"]}
        form_routes |= {resolve(urlsplit(call[1]).path).route for call in page_contents["calls"]}
    assert refusals == {None}
    assert len(form_routes) > 30
