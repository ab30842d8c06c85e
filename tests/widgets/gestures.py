"""Using and reading a view's own controls, without a browser."""

import html
import re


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


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup.html)).split())
