"""What the hosted APIs refuse in an image, and which settings each Claude takes."""

import base64
import functools
import io
import re

from PIL import Image

MEDIA = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Refused(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refused(message)


@functools.lru_cache(maxsize=256)
def _measured(data):
    """The type and the longest side, or None for what is no whole image."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(data, validate=True))) as image:
            image.load()
            return image.get_format_mimetype(), max(image.size)
    except (OSError, SyntaxError):
        return None


def check_image(request, where, media_type, data):
    need(media_type in MEDIA, f"{where}: unsupported image type {media_type!r}")
    need(len(data) <= 5 * 2**20, f"{where}: image exceeds 5 MB maximum")
    need(data, f"{where}: image cannot be empty")
    # The hosted APIs do not say which image it was.
    need(_measured(data), "Could not process image")
    real_type, side = _measured(data)
    if request.api != "anthropic":
        return
    exceeds = f"{where}: At least one of the image dimensions exceed max allowed size"
    need(real_type == media_type, f"{where}: Image does not match the provided media type {media_type}")
    need(side <= 8000, f"{exceeds}: 8000 pixels")
    count = sum(turn.images for turn in request.messages)
    need(count <= 20 or side <= 2000, f"{exceeds} for many-image requests: 2000 pixels")
    need(count <= 100, f"Too much media: {count} images > 100")


def generation(model):
    """One of `budget` (up to 4.5), `4.6`, `4.7` (and 4.8), and `5` (and all that is later or unknown)."""
    marks = {"budget": r"claude-3|-4[-.][015](?!\d)|-4[-@]2025", "4.6": r"-4[-.]6", "4.7": r"-4[-.][78]"}
    return next((name for name, mark in marks.items() if re.search(mark, model)), "5")


def thinking_types(model):
    if re.search(r"sonnet-5-5", model):
        return ("adaptive", "between_tools")
    if generation(model) == "4.7" or re.search(r"(sonnet|opus)-5(?!-\d)|haiku-5-5", model):
        return ("adaptive", "disabled")
    older = {"budget": ("enabled", "disabled"), "4.6": ("enabled", "adaptive", "disabled")}
    return older.get(generation(model), ("adaptive",))


def shows_thinking(request):
    """Current models think in secret, unless the request asks to see it."""
    if request.api == "responses":
        return not re.match(r"gpt-[5-9]|o\d", request.model) or "summary" in request.json.get("reasoning", {})
    if request.api == "chat" or "claude" not in request.model:
        return True
    thinking = request.json.get("thinking") or {}
    usual = "summarized" if generation(request.model) in ("budget", "4.6") else "omitted"
    return thinking.get("type") == "between_tools" or thinking.get("display", usual) != "omitted"
