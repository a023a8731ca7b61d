"""These scrolling widgets grow with their content, up to their `max-height`."""

from textual.containers import VerticalScroll
from textual.geometry import Size
from textual.widget import Widget
from textual.widgets import OptionList


def _capped(widget: Widget, height: int, viewport: Size) -> int:
    """Textual ignores a limit in `vh` while it measures a parent whose own height is `auto`."""
    limit = widget.styles.max_height
    return min(height, int(limit.resolve(viewport, viewport))) if limit else height


class CappedScroll(VerticalScroll):
    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return _capped(self, super().get_content_height(container, viewport, width), viewport)


class CappedList(OptionList):
    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return _capped(self, super().get_content_height(container, viewport, width), viewport)
