"""What MkDocs and mkdocstrings need to render the reference pages well, and to check them."""

import ast
import inspect
import pkgutil
import re
from contextlib import suppress
from pathlib import Path

import griffe
from mkdocs.exceptions import PluginError

_TYPED_SECTION = re.compile(
    r"^(?:Parameters|Attributes|Returns|Yields)\n-+\n.*?(?=^\w[\w ]*\n---|\Z)", re.M | re.S
)
_TYPE_IN_PROSE = re.compile(r"^(\S[^:\n]* : |(?=\S[^:\n]*$))(?=.*(?:-like|-type|\())", re.M)
_ITEM = r'<li class="doc-section-item[^>]*>\s*(<b><code>[^<]*</code></b>)(?:(?!<div).)*'
_DESCRIPTION = r'(<div class="doc-md-description">\s*<p>(?:(?!</div>).)*</div>)'
_SHARED_ITEMS = re.compile(rf"{_ITEM}{_DESCRIPTION}\s*</li>(?:\s*{_ITEM}\2\s*</li>)+", re.S)
_PAGES = Path(__file__).parents[2] / "docs" / "reference"


class Readable(griffe.Extension):
    def on_instance(self, *, obj, **_):
        """Keep griffe from reading a type such as "array-like, shape (H, W)" as Python."""

        def marked(section):
            # Text with this invisible character is not valid Python, and so is shown as it is.
            return _TYPE_IN_PROSE.sub("\\1\N{WORD JOINER}", section[0])

        if obj.docstring:
            obj.docstring.value = _TYPED_SECTION.sub(marked, obj.docstring.value)

    def on_package(self, *, pkg, **_):
        """Show the value of a default that the source gives by name, such as METHOD.default."""
        for page in _PAGES.glob("*.md"):
            for path in _directives(page.read_text("utf-8")):
                entry = pkg[path.partition(".")[2]]
                for each in (entry, *entry.members.values()):
                    if each.is_function:
                        with suppress(ImportError):  # The site can be built without PyTorch.
                            _evaluate_defaults(each)


def _evaluate_defaults(function):
    for parameter in function.parameters:
        if parameter.default is not None and not _is_literal(str(parameter.default)):
            real = pkgutil.resolve_name(function.canonical_path)
            value = repr(inspect.signature(real).parameters[parameter.name].default)
            if _is_literal(value):
                parameter.default = value


def _is_literal(text):
    try:
        ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return False
    return True


def _directives(markdown):
    return re.findall(r"^::: (\S+)", markdown, re.M)


def _joined(items):
    """Return one item for names that share an entry, such as "device, memory, progress".

    mkdocstrings repeats the entry for each name, and gives all the type and default of the first.
    """
    names = ", ".join(re.findall(_ITEM, items[0], re.S))
    return f'<li class="doc-section-item field-body">{names} – {items[2]}</li>'


def on_page_content(html, page, **_):
    """Link each name in the table to its entry, and fail the build if a name has no entry."""
    for path in _directives(page.markdown):
        # A module that has a function's name would be rendered in the function's place.
        entry = rf'doc-(function|class|attribute)">\s*<h\d id="{re.escape(path)}"'
        if not re.search(entry, html):
            raise PluginError(f"{page.file.src_uri} does not render {path}")
        name = f"<code>{path.rpartition('.')[2]}</code>"
        html = html.replace(f"<td>{name}</td>", f'<td><a href="#{path}">{name}</a></td>', 1)
    return _SHARED_ITEMS.sub(_joined, html)
