"""Renders untrusted Markdown as HTML that loads nothing and runs nothing."""

from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from orchestrator.model.text import visible
from orchestrator.transcripts.display import MAX_MARKDOWN

# Lexers are regular expressions, and some take very long on odd input: only common ones run, on short code.
_LONGEST_CODE = 8_000
_LANGUAGES = frozenset(
    (
        *("bash", "sh", "shell", "zsh", "c", "cpp", "css", "diff", "dockerfile", "go", "html", "ini", "java"),
        *("javascript", "js", "jsx", "json", "kotlin", "php", "python", "py", "ruby", "rust", "sql", "swift"),
        *("toml", "typescript", "ts", "tsx", "xml", "yaml"),
    )
)
_PATCH_CLASSES = {"+": "gi", "-": "gd", "@": "gu"}


def verbatim(words: str) -> str:
    # Browsers drop a line break that directly follows the tag, so the text's own first one survives.
    return f"<pre>\n{escape(visible(words))}</pre>"


def coloured_patch(patch: str) -> str:
    lines = (
        f'<span class="{kind}">{escape(line)}</span>'
        if (kind := _PATCH_CLASSES.get(line[:1]))
        else escape(line)
        for line in visible(patch).split("\n")
    )
    return "<pre><code>" + "\n".join(lines) + "</code></pre>"


def rendered(words: str) -> str:
    if len(words) > MAX_MARKDOWN:
        return verbatim(words)
    tokens = _PARSER.parse(visible(words))
    for token in tokens:
        if token.level >= _PARSER.options["maxNesting"] - 1:
            return verbatim(words)  # The parser drops whatever lies deeper.
        # The page's policy forbids style attributes.
        if style := token.attrs.pop("style", None):
            token.attrs["class"] = str(style).removeprefix("text-align:")
    return str(_PARSER.renderer.render(tokens, _PARSER.options, {}))


def _coloured(code: str, language: str, _attributes: str) -> str:
    if language.lower() not in _LANGUAGES or len(code) > _LONGEST_CODE:
        return ""
    return highlight(code, get_lexer_by_name(language, stripnl=False), HtmlFormatter(nowrap=True))


def _image(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return escape(f"[Image: {tokens[index].content} ({tokens[index].attrs['src']})]")


def _link(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    address = str(tokens[index].attrs["href"])
    if address.lower().startswith(("https://", "http://", "mailto:")):
        return f'<a href="{escape(address)}" rel="noopener noreferrer nofollow">'
    return f'<a title="{escape(address)}">'


# Link definitions are left as text: they would otherwise vanish from the page.
_PARSER = MarkdownIt("js-default", {"breaks": True, "highlight": _coloured}).disable("reference")
_PARSER.add_render_rule("image", _image)
_PARSER.add_render_rule("link_open", _link)
