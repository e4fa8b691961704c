import html
import re

import dfs


def page_of(result, folder):
    dfs.write_report(result, folder / "page.html", overwrite=True)
    return (folder / "page.html").read_text("utf-8")


def code_in(page):
    """The command, if there is one, and the Python."""
    return [html.unescape(code) for code in re.findall(r"<pre .*?>(.*?)</pre>", page, re.DOTALL)]
