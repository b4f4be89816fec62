"""What MkDocs and mkdocstrings need to render the reference pages well, and to check them."""

import re

import griffe
from mkdocs.exceptions import PluginError

_TYPED_SECTION = re.compile(
    r"^(?:Parameters|Attributes|Returns|Yields)\n-+\n.*?(?=^\w[\w ]*\n---|\Z)", re.M | re.S
)
_TYPE_IN_PROSE = re.compile(r"^(\S[^:\n]* : |(?=\S[^:\n]*$))(?=.*(?:-like|-type|\())", re.M)
_SHARED_DESCRIPTION = re.compile(
    r'\s*–\s*(<div class="doc-md-description">(?:(?!</div>).)+</div>)\s*</li>\s*<li[^>]*>'
    r"(?=(?:(?!<div).)*\1)",
    re.S,
)


class TypesAsWritten(griffe.Extension):
    """Keep griffe from reading a type such as "array-like, shape (H, W)" as Python."""

    def on_instance(self, *, obj, **_):
        def marked(section):
            # Text with this invisible character is not valid Python, and so is shown as it is.
            return _TYPE_IN_PROSE.sub("\\1\N{WORD JOINER}", section[0])

        if obj.docstring:
            obj.docstring.value = _TYPED_SECTION.sub(marked, obj.docstring.value)


def on_page_content(html, page, **_):
    """Link each name in the table to its entry, and fail the build if a name has no entry."""
    for path in re.findall(r"^::: (\S+)", page.markdown, re.M):
        # A module that has a function's name would be rendered in the function's place.
        entry = rf'doc-(function|class|attribute)">\s*<h\d id="{re.escape(path)}"'
        if not re.search(entry, html):
            raise PluginError(f"{page.file.src_uri} does not render {path}")
        name = f"<code>{path.rpartition('.')[2]}</code>"
        html = html.replace(f"<td>{name}</td>", f'<td><a href="#{path}">{name}</a></td>', 1)
    # mkdocstrings repeats an entry such as "device, memory, progress" for each of its names.
    return _SHARED_DESCRIPTION.sub(", ", html)
