import base64
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest

import oblong
from oblong.cli import main
from oblong.simulate import tall_regression

NAMES = ["<b>a</b>", "R&D $1$", "<script>|_%"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def frame():
    data = tall_regression(300, 3)
    return pd.DataFrame(data.X, columns=NAMES).assign(copy=data.X[:, 0], y=data.y)


def test_every_model_has_a_self_contained_page(choice, tmp_path):
    model = choice.estimator.fit(choice.X, choice.y)
    oblong.report(model, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert model.summary().finding in page.text
    assert "table" in page.tags
    assert page.sources
    assert all(source.startswith("data:image/svg+xml") for source in page.sources)


def test_names_stay_text_in_the_page_and_its_pictures(frame, tmp_path):
    model = oblong.fit("y ~ .", frame)
    oblong.report(model, tmp_path / "page.html", title="<i>T</i>", data=frame)
    page = Page(tmp_path / "page.html")
    assert not page.tags & {"b", "i", "script"}
    picture = ElementTree.fromstring(base64.b64decode(page.sources[0].partition(",")[2]))
    assert set(NAMES) <= set(picture.itertext())
    assert all(text in page.text for text in [*NAMES, "Dropped 'copy'", "300 rows"])
    assert len(page.sources) == 3


def test_the_command_line_writes_the_page_but_never_over_its_input(frame, tmp_path, capsys):
    table, page = tmp_path / "table.csv", tmp_path / "page.html"
    frame.to_csv(table, index=False)
    assert main(["regress", str(table), "--y", "y", "--json", "--report", str(page)]) == 0
    assert json.loads(capsys.readouterr().out)["warnings"][0] in Page(page).text
    with pytest.raises(oblong.InputError, match="also an input"):
        oblong.report(oblong.fit("y ~ .", table), table)


def test_a_page_never_replaces_the_table_that_it_plots(tmp_path):
    table = {"x": [1.0, 2, 3, 5], "y": [1.0, 3, 2, 7]}
    (path := tmp_path / "new.csv").write_text(text := "x,y\n1,2\n2,2\n4,5\n")
    with pytest.raises(oblong.InputError, match="also an input"):
        oblong.report(oblong.fit("y ~ x", table), path, data=tmp_path / "*.csv")
    assert path.read_text() == text
