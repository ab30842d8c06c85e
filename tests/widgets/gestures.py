"""Using and reading a view's own controls, without a browser."""

import html
import re

import onnx.parser

import graphlab as gl


def opened(ex, title):
    ex.tab = title
    return ex._views[title]


def inside(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from inside(child)


def press(view, label):
    [button] = [w for w in inside(view) if hasattr(w, "click") and w.description == label]
    button.click()


def save(ex, what, name, replace=False):
    view = opened(ex, "Export")
    view._what.value, view._target.path.value = what, name
    view._target.replace.value |= replace
    press(view, "Save")
    return words(view._messages)


def onnx_model(text):
    return gl.load(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}'))


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup.html)).split())
