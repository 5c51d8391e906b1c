from sla_planner.loop.settings import Access


def test_by_default_a_namespace_reads_only_itself_and_joins_no_pool():
    assert (Access().readable("a"), Access().may_join("a", "h100")) == ({"a"}, False)


def test_a_grant_covers_only_its_holder():
    access = Access(metrics=(("*", "gateways"), ("a", "b"), ("ops", "*")), pools=(("a", "h100"), ("*", "l4")))
    assert [access.readable(name) for name in ("a", "b", "ops")] == [{"a", "b", "gateways"}, {"b", "gateways"}, None]
    assert [access.may_join(name, pool) for name in "ab" for pool in ("h100", "l4")] == [True, True, False, True]
