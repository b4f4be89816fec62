"""The reference pages hold every exported name. The site's build checks that each is rendered."""

import inspect

import pytest

import kinestack as ks
from tests.manual import reference


def test_each_exported_module_has_a_page():
    modules = {each.__name__ for name in ks.__all__ if inspect.ismodule(each := getattr(ks, name))}
    assert modules <= set(reference.GUIDES) - set(reference.CHOSEN)


@pytest.mark.parametrize("name", reference.GUIDES)
def test_a_page_is_up_to_date(name):
    if name == "kinestack.learn":
        pytest.importorskip("torch")
    written = reference.module_file(name).read_text("utf-8")
    assert written == reference.module_page(name), reference.__doc__
