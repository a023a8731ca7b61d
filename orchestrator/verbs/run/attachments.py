"""These helpers attach files and images to a user's message.

The caller reads the files, since they are on its machine.
"""

import json
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from orchestrator.config.text_files import checked_text
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Image, Message, blob_name
from orchestrator.system.images import is_image, prepare_image
from orchestrator.verbs.verb import Data

MAX_FILES = 20
_DOCUMENTS = (b"%PDF-", b"PK\x03\x04")
"""How a PDF starts, and an office document or another zip file."""
MAX_BYTES = 20_000_000


class Attachment(Data):
    name: str
    data: bytes

    @classmethod
    def read(cls, path: Path, base: Path = Path()) -> Self:
        file = base / path.expanduser()
        try:
            if not stat.S_ISREG((status := file.stat()).st_mode):
                raise BadInput(f"{path} is not a file, so it cannot be attached.")
            if status.st_size > MAX_BYTES:
                raise BadInput(
                    f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB for an attachment."
                )
            return cls(name=str(path), data=file.read_bytes())
        except OSError as error:
            raise BadInput(f"{path} cannot be attached: {error.strerror}.") from None


def message_with(
    text: str, attachments: Sequence[Attachment], storable: Callable[[str], str]
) -> tuple[Message, dict[str, bytes]]:
    """Returns the user's message, and the blobs of its images."""
    if len(attachments) > MAX_FILES:
        raise BadInput(f"A message takes at most {MAX_FILES} attachments.")
    parts, images, blobs = [text], [], {}
    for each in attachments:
        name = json.dumps(each.name, ensure_ascii=False)
        if each.data.startswith(_DOCUMENTS):
            problem = f"{each.name} cannot be attached, since it is neither text nor an image."
            raise BadInput(problem, "Attach its text, or name its path so that the agent can convert it.")
        if not is_image(each.data):
            body = checked_text(each.data, each.name).removesuffix("\n").replace("</attached", "<\\/attached")
            parts.append(f"<attached file={name}>\n{body}\n</attached>")
            continue
        try:
            picture = prepare_image(each.data)
        except BadInput as error:
            raise BadInput(f"{each.name} cannot be attached. {error}") from None
        blobs[blob := blob_name(picture.data)] = picture.data
        images.append(Image(blob=blob, media_type=picture.media_type, size=len(picture.data)))
        parts.append(f"[Attached image {name}. {picture.note}".rstrip() + "]")
    return Message(origin="user", text=storable("\n\n".join(parts)), images=tuple(images)), blobs
