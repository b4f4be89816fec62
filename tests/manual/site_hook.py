"""A hook of MkDocs that links each name in a reference page's table to its entry.

It fails the build if a name was not rendered, as can happen to one that is exported lazily.
"""

import re

from mkdocs.exceptions import PluginError


def on_page_content(html, page, **_):
    for path in re.findall(r"^::: (\S+)", page.markdown, re.M):
        # A module that has a function's name would be rendered in the function's place.
        entry = rf'doc-(function|class|attribute)">\s*<h\d id="{re.escape(path)}"'
        if not re.search(entry, html):
            raise PluginError(f"{page.file.src_uri} does not render {path}")
        name = f"<code>{path.rpartition('.')[2]}</code>"
        html = html.replace(f"<td>{name}</td>", f'<td><a href="#{path}">{name}</a></td>', 1)
    return html
