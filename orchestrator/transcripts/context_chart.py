"""Draws the context's size at each request as an SVG bar chart for the HTML export. `page.css` colours it."""

from collections.abc import Sequence

from orchestrator.transcripts.contract import Fill, thinned

_WIDTH, _HEIGHT, _WIDEST_BAR = 800, 100, 40


def fill_chart(fills: Sequence[Fill]) -> str:
    if len(fills) < 2:
        return ""
    shown, peak = thinned(fills, 200), max(each.tokens for each in fills)
    step, bars = min(_WIDTH / len(shown), _WIDEST_BAR), []
    for n, each in enumerate(shown):
        words = f"Request {each.request}: {each.tokens:,} tokens, {each.cached:,} from the cache"
        bars.append(f"<g><title>{words}{each.after and f', after a {each.after}'}</title>")
        for kind, tokens in (("sent", each.tokens), ("cached", each.cached)):
            height = _HEIGHT * tokens / peak
            size = f'width="{step * 0.8:.1f}" height="{height:.1f}"'
            bars.append(
                f'<rect class="{kind}" x="{(n + 0.2) * step:.1f}" y="{_HEIGHT - height:.1f}" {size}/>'
            )
        bars.append(f'<path d="M{(n + 0.1) * step:.1f} 0V{_HEIGHT}"/></g>' if each.after else "</g>")
    window = f" of {fills[-1].window:,}" if fills[-1].window else ""
    return (
        f'<figure class="fills"><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">'
        f"{''.join(bars)}</svg><figcaption>"
        f"The context over {len(fills):,} requests, at most {peak:,}{window} "
        'tokens. <b class="cached">■</b> from the cache <b class="sent">■</b> not cached '
        "<b>┆</b> compacted, trimmed or rewound</figcaption></figure>"
    )
