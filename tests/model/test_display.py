"""A model in a notebook."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import streampca
from tests.oracle import samples


def shown(model):
    return ElementTree.fromstring(model._repr_html_().replace("<br>", " "))


@pytest.mark.parametrize("rotate", [False, True])
def test_the_leading_components_are_listed(rotate):
    model = streampca.fit(samples(50, 9), 7, standardize=True)
    model = model.rotate() if rotate else model
    page = shown(model)
    _, *rows, last = ([cell.text for cell in row] for row in page.iter("tr"))
    assert [row[2] for row in rows] == [f"{x:.2%}" for x in model.explained_variance_ratio[:5]]
    assert last == ["and 2 more"]
    assert page.findtext("p/b") == f"streampca.{type(model).__name__}"
    assert "centred, standardised" in "".join(page.itertext())


def test_names_and_warnings_stay_text():
    names = ["<script>alert(1)</script>", "a & b", "</td>"]
    frame = pd.DataFrame(samples(20, 3), columns=names).assign(**{"<i>": "text"})
    with pytest.warns(streampca.StreamPCAWarning):
        model = streampca.fit(frame, 1, columns=list(frame))
    page, largest = shown(model), np.argmax(model.components[0])
    text = "".join(page.itertext())
    assert {each.tag for each in page.iter()} == {"div", "p", "b", "table", "tr", "th", "td"}
    assert all(name in text for name in [*names, "<i>"])
    assert [*page.iter("td")][-1].text.startswith(f"{names[largest]} (+")
