"""Static checks, which also reach the template branches that no other test renders."""

import pytest
from jinja2 import nodes

from eigenlens.web.state import get_app_state


@pytest.fixture
def app(make_app, tmp_path):
    return make_app(tmp_path / "library", token="secret")


def find_nodes(app, node_type):
    environment = app.jinja_env
    for name in environment.list_templates():
        yield from environment.parse(environment.loader.get_source(environment, name)[0]).find_all(node_type)


def is_name(node, name):
    return isinstance(node, nodes.Name) and node.name == name


def test_every_filter_exists(app):
    names = {node.name for node in find_nodes(app, nodes.Filter)}
    assert "format_count" in names and names - set(app.jinja_env.filters) == set()


def test_every_app_state_attribute_exists(app):
    names = {node.attr for node in find_nodes(app, nodes.Getattr) if is_name(node.node, "app_state")}
    assert "library" in names and names - set(dir(get_app_state(app))) == set()


def test_every_endpoint_exists(app):
    arguments = [node.args[0] for node in find_nodes(app, nodes.Call) if is_name(node.node, "url_for")]
    endpoints = {node.value for node in arguments if isinstance(node, nodes.Const)}
    relative_endpoints = {f".{endpoint.partition('.')[2]}" for endpoint in app.view_functions}
    assert "api.thumbnail" in endpoints and endpoints - set(app.view_functions) - relative_endpoints == set()
