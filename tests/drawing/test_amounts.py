"""The map, coloured by FLOPs, memory and time."""

import onnx.parser
import pytest

import graphlab as gl
from tests.drawing.pictures import Picture

HEAD = '<ir_version: 8, opset_import: ["": 17, "own": 1]>'
PRODUCTS = f"""{HEAD}
g (float[n, 10] x, float[10, 10] w) => (float[n, 10] y) {{
    [big] a = MatMul(x, w)
    [small] y = Neg(a)
}}"""
FUNCTION = '<domain: "own", opset_import: ["": 17, "own": 1]>'
CALLS = f"""{HEAD}
g (float[5, 5] x) => (float[5, 5] y) {{
    [once] a = own.square(x)
    [thrice] y = own.three(a)
}}
{FUNCTION} square (p) => (q) {{ [product] q = MatMul(p, p) }}
{FUNCTION} three (p) => (q) {{ a = own.square(p) b = own.square(a) q = own.square(b) }}"""


def model(text):
    return gl.load(onnx.parser.parse_model(text))


def amounts(picture, *titles):
    return [picture[title].note.split(" · ")[-1] for title in titles]


@pytest.mark.parametrize(
    ("colour", "expected"), [("flops", ["600", "30"]), ("memory", ["120 B", "120 B"])]
)
def test_boxes_give_the_estimate_for_the_shapes(colour, expected):
    picture = Picture(gl.draw(model(PRODUCTS), colour=colour, shapes={"x": (3, 10)})).check()
    assert amounts(picture, "big", "small") == expected
    assert "estimated" in "".join(picture.root.itertext())


def test_an_open_size_gives_unknown_and_no_tint():
    with pytest.warns(UserWarning, match="open size"):
        picture = Picture(gl.draw(model(PRODUCTS), colour="flops"))
    assert amounts(picture, "big", "small") == ["unknown"] * 2
    assert picture["big"].tint is None


def test_time_comes_from_a_profile_and_a_node_without_one_is_unknown():
    subject = model(PRODUCTS)
    times = subject.nodes.query("name == 'big'").assign(seconds=0.002, calls=1)
    picture = Picture(gl.draw(subject, colour=times))
    assert amounts(picture, "big", "small") == ["2 ms", "unknown"]
    assert "share of ≥ 2 ms" in "".join(picture.root.itertext())


def test_the_callers_of_a_function_share_its_amount():
    picture = Picture(gl.draw(model(CALLS), "once", colour="flops"))
    tips = [tip.text.splitlines() for tip in picture.root.iterfind(".//{*}title")]
    shares = {lines[0]: lines[-1] for lines in tips}
    assert (shares["once"], shares["thrice"]) == ("≈ 250", "≈ 750")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colour": "time"}, "gl.profile"),
        ({"colour": 3}, "one of"),
        ({"shapes": {}}, "only counts"),
    ],
)
def test_a_bad_colour_gets_a_message(options, message):
    with pytest.raises(gl.UsageError, match=message):
        gl.draw(model(PRODUCTS), **options)
