import pytest

from sla_planner.errors import InputError
from sla_planner.kube.client.objects import Selector

LABELS = [{}, {"team": "a"}, {"team": "b", "example.com/tier": "gold"}, {"team": ""}, {"example.com/tier": "silver"}]
SELECTORS = [
    "",
    "team",
    "!team",
    "team=a",
    "team==a",
    "team=",
    "team!=a",
    " team = b , example.com/tier ",
    "team in (a, b)",
    "team notin (a,b),example.com/tier in (gold,silver)",
]


def test_selectors_match_what_the_api_server_matches(cluster, namespace):
    path = f"/api/v1/namespaces/{namespace}/secrets"
    for number, labels in enumerate(LABELS):
        cluster.request("POST", path, json={"metadata": {"name": str(number), "labels": labels}}).raise_for_status()
    for text in SELECTORS:
        items = cluster.request("GET", path, params={"labelSelector": text}).json()["items"]
        ours = [str(number) for number, labels in enumerate(LABELS) if Selector.parse(text).matches(labels)]
        assert ours == [item["metadata"]["name"] for item in items], text


@pytest.mark.parametrize("text", ["team: a", "team in a", "team in (a", "=a", "team=a b", ","])
def test_what_is_not_a_selector_is_refused_rather_than_matching_everything(text):
    with pytest.raises(InputError, match="not a label selector"):
        Selector.parse(text)
