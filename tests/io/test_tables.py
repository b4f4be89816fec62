import pytest

import kinestack as ks
from kinestack.io.tables import number, read_table


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    rows = read_table(tmp_path / "t.csv", ("clip", "area_weight"))
    return [(row["clip"], number(row["area_weight"], "the weight")) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        'clip,area_weight\n"é, 1.avi",1.25\nb,300\n',
        "\ufeffClip;Area Weight;;\r\né, 1.avi;1,250;;\r\n;;;\r\nb;3,0E+02;;\r\n",
        "My fabrics\n\nAREA_WEIGHT\tclip\tnote\n1,25\té, 1.avi\n300 \t b\tsoft\n\n",
        'clip, area weight\r"é, 1.avi", "1,25"\rb, 300',
    ],
)
def test_each_way_to_save_a_table_gives_the_same_rows(tmp_path, text):
    assert read(tmp_path, text) == [("é, 1.avi", 1.25), ("b", 300)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("clip,weight\na,1", "no header with the columns clip, area_weight"),
        ("clip,area_weight\n", "no rows"),
        ("clip,area_weight\na,1,5", "row 2 .* more cells"),
        ("clip,area_weight\n\na,", "row 3 .* no area_weight"),
        ("clip,area_weight,Clip\na,1,b", "two columns"),
        ('clip,area_weight\na,"1,250"', "may be thousands"),
        ("clip;area_weight\na;1.250\nb;0,5", "may be thousands"),
        ("clip,area_weight\na,12 g", "no unit"),
        ("clip,area_weight\na,nan", "plain number"),
    ],
)
def test_a_doubtful_table_gets_its_cause(tmp_path, text, cause):
    with pytest.raises(ks.InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    with pytest.raises(ks.InputError, match="UTF-8"):
        read(tmp_path, "clip,area_weight\né,1", encoding)
