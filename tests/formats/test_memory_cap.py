"""Commands under a cap on address space, as a cluster's scheduler sets one."""

import resource

from records import report, result


def capped(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (size, size))}


def test_the_page_has_its_tables_where_the_chart_engine_cannot_start(cli, folder):
    report(result(0.0123, batch=1), result(0.02, batch=2)).save("a.jsonl")
    done = cli("show a.jsonl -o page.html", **capped(16_000_000 << 10))
    page = (folder / "page.html").read_text()
    assert "12.3 ms" in page and "<svg" not in page
    assert "ulimit -v" in done.stderr and "ulimit -v" in page
    assert "ulimit -v" in cli("show a.jsonl -o chart.svg", 2, **capped(16_000_000 << 10)).stderr


def test_a_cap_that_leaves_room_costs_no_chart(cli, folder):
    report(result(batch=1), result(batch=2)).save("a.jsonl")
    cli("show a.jsonl -o page.html", **capped(1 << 44))
    assert "<svg" in (folder / "page.html").read_text()
