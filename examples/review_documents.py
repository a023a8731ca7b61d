"""Read every Markdown file of a folder in parallel, with typed results and a spending cap.

    python examples/review_documents.py docs 2.00

Run it again after a crash, or with a higher cap, and it does only what is left.
"""

import os
import sys
from pathlib import Path

from pydantic import BaseModel, Field

import segue


class Review(BaseModel):
    summary: str = Field(description="One sentence")
    clarity: int = Field(ge=1, le=5)


def main(model: str | segue.Model, folder: Path, cap: float) -> None:
    reviewer = segue.Agent("reviewer", model=model, instruction="Review the document.", output=Review)
    documents = {path.name: path.read_text(encoding="utf-8-sig") for path in sorted(folder.glob("*.md"))}
    with segue.Client() as client:
        done = client.batch(reviewer, documents, name=str(folder.resolve()), max_cost=cap)
    for task in done.tasks:
        if isinstance(review := task.output, Review):
            print(f"{task.id}: {review.clarity}/5. {review.summary}")
        else:
            print(f"{task.id}: {task.status}. {task.reason}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(os.environ.get("SEGUE_MODEL", "auto"), Path(sys.argv[1]), float(sys.argv[2]))
