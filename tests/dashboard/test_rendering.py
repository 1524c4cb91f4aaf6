"""The graph's layout and the paging of text, without a browser."""

import re
from itertools import combinations
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from missiond.server.dashboard import graph, prose


def layout_plan(dependencies):
    return graph.layout_tasks(
        [SimpleNamespace(key=key, blocked_by=sources) for key, sources in dependencies.items()]
    )


@st.composite
def plans(draw):
    keys = [f"t{number}" for number in range(draw(st.integers(1, 40)))]
    earlier = (st.sets(st.sampled_from(keys[:index]), max_size=4) for index in range(1, len(keys)))
    dependencies = dict(zip(keys, [[], *(sorted(draw(each)) for each in earlier)], strict=True))
    return dict(draw(st.permutations(list(dependencies.items()))))


def get_drawn_edges(drawn):
    """Return the dependencies implied by the coordinates of the drawn segments."""
    extension = {}
    for segment in drawn.segments:
        x, y, *_, end_x, end_y, tip = map(int, re.findall(r"-?\d+", segment.path)[:9])
        extension.setdefault((x, y), []).append((end_x + tip + drawn.node_width, end_y))
    exits = {(x + drawn.node_width, y + drawn.node_height // 2): key for key, (x, y) in drawn.corners.items()}

    def get_reachable(point):
        return {
            key
            for end in extension.get(point, [])
            for key in ([exits[end]] if end in exits else get_reachable(end))
        }

    return {(source, target) for point, source in exits.items() for target in get_reachable(point)}


@settings(max_examples=60, deadline=None)
@given(plans())
def test_the_edges_are_exactly_the_dependencies_and_no_boxes_overlap(dependencies):
    drawn = layout_plan(dependencies)
    assert get_drawn_edges(drawn) == {(source, key) for key in dependencies for source in dependencies[key]}
    for x, y in drawn.corners.values():
        assert 0 <= x <= drawn.width - drawn.node_width
        assert 0 <= y <= drawn.height - drawn.node_height
    for (x, y), (other_x, other_y) in combinations(drawn.corners.values(), 2):
        assert abs(x - other_x) >= drawn.node_width or abs(y - other_y) >= drawn.node_height


@pytest.mark.parametrize("sources", [[], ["root"]])
def test_ninety_five_parallel_tasks_wrap_into_a_screenful(sources):
    drawn = layout_plan({"root": []} | {f"t{number}": sources for number in range(95)})
    assert drawn.height < 700
    assert drawn.width < 1_400


def test_a_code_block_is_never_split():
    code = "line\n\n" * 1_500
    before, block, after = prose.render_pages(f"Before\n\n```\n{code}```\n\nAfter")
    assert (before, after) == ("<p>Before</p>\n", "<p>After</p>\n")
    assert code in block


def test_one_long_paragraph_is_paged_between_words():
    words = ["👩‍👩‍👧", "**bold text**", "plain"] * 700
    paged = prose.render_pages(" ".join(words))
    assert len(paged) == 3
    assert all(page.count("<strong>") == page.count("</strong>") for page in paged)
    assert " ".join(page.striptags() for page in paged) == " ".join(words).replace("**", "")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<b onclick=x>", "&lt;b onclick=x&gt;"),
        ("![logo](https://example.com/a.png)", 'rel="noopener noreferrer">[image: logo]</a>'),
        ("[out](/sign-in)", '<a title="/sign-in">out</a>'),
        ("| a |\n|--:|\n| 1 |", "<td>1</td>"),
    ],
)
def test_markdown_fetches_nothing_and_styles_nothing(source, expected):
    (page,) = prose.render_pages(source)
    assert expected in page
    assert "<img" not in page
    assert "style=" not in page
