"""The users. Like browsers behind a load balancer, they know only the example's routes, and retry."""

import json
import random
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import httpx2

from benchmarks.deploy.evidence import KEYS, Evidence, Turn, dollars_paid
from benchmarks.deploy.fleet import Service
from benchmarks.deploy.model import AGAIN

AT_ONCE = 12
STAGES = 3


class Stranded(Exception):
    """A turn has not ended, though its user has kept asking and nothing has been killed for a while."""


def plan(turns: int, seed: int) -> list[list[Turn]]:
    """Returns chats of one to three turns. Every other chat leaves its last approval for the deploy."""
    choose, chats, order = random.Random(seed), list[list[Turn]](), 0
    while order < turns:
        user, length = choose.choice(list(KEYS)), min(choose.choice((1, 1, 2, 3)), turns - order)
        chat = [
            Turn(order + n, user, approves=choose.random() < 0.9, converts=choose.random() < 0.5)
            for n in range(length)
        ]
        if len(chats) % 2 == 0:
            chat[-1].holds_until, chat[-1].approves = len(chats) // 2 % STAGES + 1, True
        chats.append(chat)
        order += length
    return chats


class Users:
    def __init__(self, workers: Sequence[Service], evidence: Evidence, seed: int, patience: float) -> None:
        self._workers, self._evidence, self._seed, self._patience = workers, evidence, seed, patience
        self.begun, self.allowed = 0, 0
        """The operator allows turns a few at a time, so that there is work under every kill."""
        self.disturbed = 0.0
        """When the operator last acted. A lease begins anew after a restart, so patience does too."""
        self.stopping = threading.Event()
        self._slots, self._lock = threading.Semaphore(AT_ONCE), threading.Lock()
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx2.Client(timeout=patience, limits=limits, trust_env=False)

    def run(self, chats: list[list[Turn]]) -> None:
        threads = []
        for chat in chats:
            self._slots.acquire()
            threads.append(threading.Thread(target=self._chat, args=[chat], daemon=True))
            threads[-1].start()
        for thread in threads:
            thread.join()

    def _chat(self, turns: list[Turn]) -> None:
        session, make_room = None, cache(self._slots.release)  # A chat gives its slot up once.
        try:
            for turn in turns:
                while not (self._may_begin() or self.stopping.wait(0.02)):
                    pass
                turn.chat, turn.began = session, time.time()
                self._turn(turn, make_room)
                session, turn.ended = turn.chat, time.time()
        except Stranded:
            with self._lock:
                self.begun += sum(not turn.began for turn in turns)
        finally:
            make_room()

    def _may_begin(self) -> bool:
        with self._lock:
            self.begun += (may := self.begun < self.allowed)
        return may

    def _turn(self, turn: Turn, make_room: Callable[[], None]) -> None:
        choose = random.Random(f"{self._seed}/{turn.order}")

        def ask(method: str, path: str, body: object = None) -> list[dict[str, Any]]:
            while (
                time.time() < max(turn.began, self.disturbed) + self._patience and not self.stopping.is_set()
            ):
                if (updates := self._try(turn, choose.choice(self._workers), method, path, body)) is not None:
                    return updates
                turn.retries += 1
                time.sleep(0.25)
            raise Stranded

        updates = ask("POST", "/messages", {"text": f"Order {turn.order} came broken.", "chat": turn.chat})
        while (result := updates[-1]["result"])["status"] == "waiting":
            turn.chat, turn.last_seen = result["session"], result["reason"]
            for request in (each["approval"] for each in updates if each["type"] == "approval"):
                turn.asked_at = turn.asked_at or time.time()
                while len(self._evidence.stages) < turn.holds_until and not self.stopping.wait(0.1):
                    make_room()
                ask("POST", f"/chats/{turn.chat}/decisions", _decision(turn, request))
                break
            else:
                time.sleep(0.5)
            updates = ask("GET", f"/chats/{turn.chat}")
        turn.chat, turn.reply = result["session"], result["reply"] or result["reason"]

    def _try(
        self, turn: Turn, worker: Service, method: str, path: str, body: object
    ) -> list[dict[str, Any]] | None:
        """Returns the answer's lines, or None if the request must be sent again."""
        headers = {"X-User": turn.user, "Idempotency-Key": f"order-{turn.order}"}
        process = worker.process
        try:
            response = self.http.request(method, worker.url + path, json=body, headers=headers)
        except httpx2.TransportError as error:
            turn.last_seen = f"{method} {path}: {error!r}"
            return None
        if path.endswith("/decisions") and response.status_code in (202, 409):
            return []
        if response.is_success:
            updates = [json.loads(line) for line in response.text.splitlines()]
            if not _adds_up(updates):
                self._evidence.errors.append(f"Order {turn.order}: a stream does not add up: {updates}")
            return updates
        turn.last_seen = f"{method} {path}: {response.status_code} {response.text}"
        # uvicorn answers 500 to the requests that it cancels at the end of a drain.
        if response.status_code != 503 and not (response.status_code == 500 and process is worker.draining):
            self._evidence.errors.append(f"Order {turn.order}: {turn.last_seen}")
        return None


def _adds_up(updates: list[dict[str, Any]]) -> bool:
    """Whether a stream is about one chat, and each reply is the sum of its pieces."""
    pieces = ""
    for update in updates:
        if update["type"] == "text":
            pieces += update["text"]
        elif update["type"] in ("reply", "discard"):
            if update["text"] != pieces:
                return False
            pieces = ""
    return not pieces and len({update["session"] for update in updates}) == 1


def _decision(turn: Turn, request: dict[str, Any]) -> dict[str, Any]:
    """The user trusts the amount, unless the request says that an upgrade has changed its meaning."""
    decision, amount = {"approval": request["id"], "approved": turn.approves}, request["arguments"]["amount"]
    if turn.approves and "An upgrade changed" in request["reason"]:
        turn.asked_again = True
        if not turn.converts:
            return decision | {"approved": False, "reason": AGAIN}
        amount = dollars_paid(turn.order)
        decision["arguments"] = {"order": turn.order, "amount": amount}
    if turn.approves:
        turn.approved.append((time.time(), amount))
    return decision
