"""Ask an agent a question, then fork its session to try two follow-ups side by side.

python examples/second_opinion.py examples/long-research.yaml "How does this project store data?"
"""

import sys

from segue import Client, SegueError

FOLLOW_UPS = ("What is the weakest point of that answer?", "Say it again in one sentence.")


def main(file: str, question: str) -> None:
    segue = Client()
    first = segue.run(file, question)
    if first.status != "idle":
        sys.exit(first.reason)
    print(first.reply)

    forks = [segue.fork(first.session) for _ in FOLLOW_UPS]
    for fork, follow_up in zip(forks, FOLLOW_UPS, strict=True):
        segue.send(fork, follow_up, detach=True)
    for fork, follow_up in zip(forks, FOLLOW_UPS, strict=True):
        print(f"\n{follow_up}\n{segue.wait(fork).reply}")

    print(f"\nThe first request had {len(segue.request(first.session, 1)):,} bytes.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except SegueError as error:
        sys.exit(str(error))
