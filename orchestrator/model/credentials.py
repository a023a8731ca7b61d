"""Finds and redacts credentials in text.

Every pattern starts at a fixed word or a word boundary and never backtracks, so it runs in linear time.
"""

import re
from collections.abc import Iterator
from itertools import chain

MARK = "[REDACTED]"
KEY_MARK = "[API key removed]"
SHORTEST = 6
"""Local servers accept keys such as `none`, which would redact ordinary words."""

# In JSON that is quoted as text, a key may follow the two characters of an escaped line break.
_EDGE = r"(?:(?<![\w-])|(?<=\\[nrt]))"
_SHAPES = (
    r"sk-(?=[\w-]{0,100}[0-9A-Z])[\w-]{20,}+",
    r"[sr]k_(?:live|test)_\w{16,}+",
    r"(?:gh[pousr]|github_pat|hf|npm|gsk|whsec|dop_v1|shpat)_(?=\w{0,60}[0-9A-Z])\w{30,}+",
    r"(?:glpat|xox[abeprs]|xapp|xai|pypi|dckr_pat|GOCSPX)[-_](?=[\w-]{0,60}[0-9A-Z])[\w-]{20,}+",
    r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",
    r"AIza[\w-]{35}",
    r"ya29\.[\w-]{20,}+",
    r"SG\.[\w-]{16,}+\.[\w-]{16,}+",
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
)
_PATTERNS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        f"{_EDGE}({'|'.join(_SHAPES)})",
        r"://[^\s/:@\"']{0,256}+:(?![$<{*])([^\s/\"']{1,256})@",
        r"(?:PASSWORD|PASSWD|SECRET|TOKEN|API_KEY)=(?![$<{%*=.\[]|os\.|process\.|(?i:your|xxx))"
        r"([^\s\"'`\\]{6,}+)",
        r"--(?:password|token|api-key) (?=[^\s\d]{0,40}+\d)(?![$<{*-])([^\s\"'`\\]{6,}+)",
        r"hooks\.slack\.com/services/([\w/]{20,}+)",
        r"(?i)authorization[\\\"']{0,2}+ ?[:=] ?[\\\"']{0,2}+(?:bearer|basic|token) ([\w.~+/=-]{8,}+)",
        r"\bBearer ((?=[\w.~+/=-]{0,40}\d)[\w.~+/=-]{16,}+)",
    )
]
# A truncated key has no end line, so everything that looks like its body is matched.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:((?:[^-]++|-(?!----))++)-----END |((?:(?:\s|\\[nr])++(?:\d{1,6}+[\t→:])?+[\w+/=]{16,}+)++))"
)
_KEY_LINE = re.compile(r"(?<![A-Za-z0-9+/\\])[A-Za-z0-9+/]{24,}+|(?<=\\[nr])[A-Za-z0-9+/]{24,}+")
_NAME = r"(?:(?:api|access|secret|private|auth|account)[_-]?key|secret|token|pass(?:word|wd|phrase))"
SECRET_NAME = re.compile(_NAME + r"\Z", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    rf"(?P<name>{_NAME})\\?[\"']?(?P<sign>[ \t]{{0,8}}+(?::=|=>|[:=])[ \t]{{0,8}}+)"
    r"(?:\\\"([^\"\\\n]++)|\"((?:[^\"\\\n]++|\\.)++)|'([^'\n]++)|(?P<bare>[^\s\"'`,;&\\]++))",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"\$[{(]|\$[A-Z_]+\Z|[<{%*=]|\[REDACTED|\.\.\.|(?i:your[_ -]|xxx)")
_CODE = re.compile(r"[\w.]*+[(\[<]|[A-Za-z_]\w*+(?:\??\.[A-Za-z_]\w*+)++[)!}]*+\Z")
_NOT_PASSWORDS = ("string", "password", "undefined", "required", "optional", "boolean", "secretstr")


_TOKEN = _PATTERNS[0]
# Searching for these is much faster than the patterns, and most texts have none.
_OPENINGS = (
    *("sk-", "k_live_", "k_test_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat", "hf_", "npm_", "gsk_"),
    *("whsec_", "dop_v1", "shpat_", "glpat", "xox", "xapp", "xai", "pypi", "GOCSPX", "AKIA", "ASIA", "AIza"),
    *("ya29.", "SG.", "eyJ", "PRIVATE KEY"),
)

_SECRET_MARK = re.compile(rf"\[secret [\w.-]+ removed\]|{re.escape(KEY_MARK)}")

FOLDERS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".password-store", ".terraform.d"),
    *(".config/gcloud", ".config/gh", ".config/op", ".config/cagent", ".config/git/credentials"),
    *(".config/google-chrome", ".config/chromium", ".mozilla", ".local/share/keyrings", "Library/Keychains"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".cache/huggingface/token", ".vault-token"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".cargo/credentials.toml"),
    *(".bash_history", ".zsh_history", ".local/share/fish/fish_history", ".local/share/uv/credentials"),
    *(".local/share/atuin", ".psql_history", ".mysql_history", ".my.cnf", ".mylogin.cnf", ".s3cfg", ".boto"),
    *(".gradle/gradle.properties", ".m2/settings-security.xml", ".gem/credentials", ".cargo/credentials"),
    *(".composer/auth.json", ".config/composer/auth.json", ".config/pypoetry/auth.toml", ".databrickscfg"),
    *(".config/rclone", ".config/doctl", ".config/glab-cli", ".config/hub", ".config/sops", ".fly"),
)
"""Where programs keep credentials, under the user's home."""


def secret_mark(name: str) -> str:
    """Returns the placeholder for a variable's value."""
    return f"[secret {re.sub(r'[^A-Za-z0-9_.-]', '_', name)} removed]"


def new_mark(old: str, new: str) -> str | None:
    """Returns a placeholder that an edit from `old` to `new` would write over a secret."""
    marks = _SECRET_MARK.findall(new)
    marks += [MARK] if MARK in new and redacted(old, thorough=True) != old else []
    return next((mark for mark in dict.fromkeys(marks) if new.count(mark) > old.count(mark)), None)


def redacted(text: str, *, thorough: bool = False) -> str:
    """Redacts vendors' tokens and private keys. `thorough` adds values whose names suggest a secret."""
    if not (thorough or any(opening in text for opening in _OPENINGS)):
        return text
    spans = (
        found(text) if thorough else chain((m.span(1) for m in _TOKEN.finditer(text)), _private_keys(text))
    )
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], MARK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _private_keys(text: str) -> Iterator[tuple[int, int]]:
    for match in _PRIVATE_KEY.finditer(text):
        # Code that reads keys has both lines too, with no key between them.
        if len(body := match[match.lastindex or 0]) > 40 and _KEY_LINE.search(body):
            yield match.span(match.lastindex or 0)


def private_key_lines(text: str) -> list[str]:
    return [line for start, end in _private_keys(text) for line in _KEY_LINE.findall(text, start, end)]


def found(text: str) -> Iterator[tuple[int, int]]:
    for pattern in _PATTERNS:
        yield from (m.span(1) for m in pattern.finditer(text) if not _is_prefix(m[1]))
    yield from _private_keys(text)
    for match in _ASSIGNMENT.finditer(text):
        name, value = match["name"], match[match.lastindex or 0]
        if is_secret(name, value) and not (match["bare"] and _is_code(name, match["sign"], value)):
            yield match.span(match.lastindex or 0)


def _is_prefix(value: str) -> bool:
    """Detects an example in a manual: the start of a key, then three dots."""
    return len(value) <= 12 and value.endswith("...")


def is_secret(name: str, value: str) -> bool:
    if len(value) < SHORTEST or _PLACEHOLDER.match(value) or _is_prefix(value):
        return False
    if name.lower().startswith("pass"):
        return value.lower() not in _NOT_PASSWORDS and not value.startswith(" ")
    # Code calls many things `token`, but a credential has no spaces and is seldom a plain word.
    plain_word = not re.search(r"\d", value) and len(value) < 20 and not name.isupper()
    return len(value) >= 8 and " " not in value and not plain_word


def _is_code(name: str, sign: str, value: str) -> bool:
    """Tells an unquoted expression, as in `token = self.token`, from a setting."""
    if _CODE.match(value):
        return True
    setting = sign == "=" if name.isupper() else False
    in_yaml = sign.startswith(":") and name.lower().startswith("pass")
    return not (setting or in_yaml or re.search(r"\d", value))
