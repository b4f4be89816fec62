"""The reference is made from the docstrings, so each public name has a whole one."""

import inspect
import re

import pytest

import kinestack as ks

MODULES = [ks, *(each for name in ks.__all__ if inspect.ismodule(each := getattr(ks, name)))]


def public(is_kind):
    named = ((module, name) for module in MODULES for name in module.__all__)
    # Without PyTorch, ks.learn lists only its results.
    named = ((module, name) for module, name in named if name in dir(module))
    found = {f"{module.__name__}.{name}": getattr(module, name) for module, name in named}
    return [pytest.param(each, id=name) for name, each in found.items() if is_kind(each)]


def sections(thing):
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(thing), flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@pytest.mark.parametrize("function", public(inspect.isfunction))
def test_a_function_has_parameters_returns_an_example_and_references(function):
    found, signature = sections(function), inspect.signature(function)
    assert {"Parameters", "Examples", "References"} <= set(found)
    assert ">>>" in found["Examples"]
    assert signature.return_annotation is None or {"Returns", "Yields"} & set(found)
    heads = re.findall(r"^(\S[^:\n]*)", found["Parameters"], flags=re.M)
    described = {name.strip(" *") for head in heads for name in head.split(",")}
    assert set(signature.parameters) <= described


@pytest.mark.parametrize("kind", public(inspect.isclass))
def test_a_class_says_what_it_takes_or_holds(kind):
    assert kind.__doc__
    assert issubclass(kind, Exception) or {"Parameters", "Attributes"} & set(sections(kind))
