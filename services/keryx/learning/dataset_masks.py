"""Takes secrets and personal details out of a run's rows.

A value that is recognised once, by its form or by the name of its field, is masked wherever it
occurs in the run. Each gets its own number, so a reply still copies the right one from its prompt.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from keryx.redaction import MASK, redact

T = TypeVar("T")

_SHORTEST_CREDENTIAL = 8  # a shorter value of a job's context is more likely a word, such as "en"
_AFTER_ESCAPE = r"(?<=\\[bfnrt])"  # much of the text is JSON
_START = rf"(?:(?<![\w\\])|{_AFTER_ESCAPE})"
_NUMBER = rf"(?<![\d][.,]){_START}(%s)(?![\w]|[.,]\d)"  # not a piece of a longer one
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_FIELDS = {
    "secret": r"password|passwd|passphrase|secret|token|(?:api|access|secret|private).?key|cvv",
    "name": r"(?:first|last|full|given|family|middle|sur|customer).?name",
    "address": r"address.?[12]?|street|zip(?:.?code)?|post(?:al)?.?code",
    "phone": r"(?:tele)?phone(?:.?number)?|mobile",
    "birth date": r"dob|birth.?(?:date|day)|date.of.birth",
    "id number": r"ssn|passport(?:.?number)?|(?:card|account).?number",
}
_FIELD_NAMES = {
    kind: re.compile(rf"(?:\b|_|(?<=[a-z])(?=[A-Z]))(?i:{names})\Z")
    for kind, names in _FIELDS.items()
}
_QUOTE = r"""\\?["']"""
_QUOTED_FIELD = re.compile(
    rf"""{_START}([\w-]{{3,60}})(?:{_QUOTE})? ?[:=] ?{_QUOTE}([^"\\\n]{{1,200}}?){_QUOTE}(?!\w)"""
)
_JSON_KEY = re.compile(r'"([\w-]{3,60})" ?:\s{0,100}')
_LONGEST_JSON_VALUE = 20_000
# Without quotes, only what could not be a word of a sentence is taken for a secret.
_BARE_SECRET = (
    rf"(?i:{_FIELDS['secret']})(?: is:?| ?[:=]) ?(?:{_QUOTE})?"
    r"(?=[^\s\"'\\<]{0,200}[\d!@#$%^*_+/])"
    r"([^\s\"'\\<&,;\[]{5,500}[^\s\"'\\<&,;.])"
)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _passes_mod_97(iban: str) -> bool:
    iban = iban.replace(" ", "")
    return int("".join(str(int(sign, 36)) for sign in iban[4:] + iban[:4])) % 97 == 1


_CHECKS: dict[str, Callable[[str], bool]] = {"card": _passes_luhn, "iban": _passes_mod_97}
_FORMS = [
    (kind, re.compile(form))
    for kind, form in (
        (
            "secret",
            r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[^-]|-(?!-))*+(?:-----END[^-]*-+)?)",
        ),
        ("secret", rf"{_START}(eyJ[\w-]{{8,4000}}+\.[\w-]{{8,}}+\.[\w-]*)"),
        ("secret", rf"{_START}((?:AKIA|ASIA)[A-Z0-9]{{16}}|AIza[\w-]{{35}}|glpat-[\w-]{{20,}})"),
        ("secret", rf"{_START}((?:gh[opsur]|github_pat|hf|npm|[sr]k_live|[sr]k_test)_\w{{16,}})"),
        ("secret", r"Basic ((?=[A-Za-z]{0,200}[\d+/=])[A-Za-z0-9+/]{12,}=*)"),
        ("secret", _BARE_SECRET),
        ("email", rf"{_START}(\w[\w.+%'-]{{0,63}}+@[\w-]{{1,63}}+(?:\.[\w-]{{1,63}}+){{1,8}})"),
        ("card", _NUMBER % r"[2-6]\d{3}(?:[ -]?\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5}"),
        ("iban", _NUMBER % r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?"),
        ("id number", _NUMBER % r"\d{3}-\d\d-\d{4}"),
        ("phone", _NUMBER % r"(?<!\))\+[1-9](?:[ -]?\(?\d\)?){8,14}"),
        ("phone", _NUMBER % r"(?:\([2-9]\d\d\) ?|[2-9]\d\d[-.])\d{3}[-.]\d{4}"),
        ("ip", _NUMBER % rf"(?:{_OCTET}\.){{3}}{_OCTET}"),
    )
]
_WORD = re.compile(r"\\[bfnrt]|\w+|\W")
_STRUCTURE = {"role", "type", "id", "tool_call_id"}  # of a message: never the run's own text


def masked(
    rows: list[T], credentials: Iterable[str], patterns: Sequence[re.Pattern[str]] = ()
) -> list[T]:
    kinds = {value: "secret" for value in credentials if len(value) >= _SHORTEST_CREDENTIAL}
    for field, text in dict.fromkeys(_fields(rows)):
        for kind, value in _found(field, redact(text), patterns):
            kinds.setdefault(value, kind)
    masks = _Masks(kinds)
    return [_rewritten(row, masks.put_on) for row in rows]


def strings_in(value: Any) -> Iterator[str]:
    return (text for _, text in _fields(value))


def _fields(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, name)
    elif type(value) in (str, int):
        yield name, str(value)


def _found(field: str, text: str, patterns: Sequence[re.Pattern[str]]) -> Iterator[tuple[str, str]]:
    for kind, form in _FORMS:
        yield from ((kind, v) for v in form.findall(text) if _CHECKS.get(kind, bool)(v))
    for name, value in ((field, text), *_QUOTED_FIELD.findall(text), *_in_json(text)):
        shortest = 2 if value.istitle() else 3  # Li is a name, but 12 and "no" are everywhere
        if len(value.strip()) >= shortest and MASK not in value:
            yield from ((kind, value) for kind, names in _FIELD_NAMES.items() if names.search(name))
    for pattern in patterns:
        yield from (("masked", found[0]) for found in pattern.finditer(text) if found[0])


def _in_json(text: str) -> Iterator[tuple[str, str]]:
    """What private fields hold, also as a number, a list, or a text that is long or escaped."""
    for key in _JSON_KEY.finditer(text):
        if any(names.search(key[1]) for names in _FIELD_NAMES.values()):
            rest = text[key.end() : key.end() + _LONGEST_JSON_VALUE]
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder().raw_decode(rest)
                yield from _fields(value, key[1])
                if isinstance(value, str) and rest[1 : end - 1] not in _spellings(value):
                    yield key[1], rest[1 : end - 1]


def _spellings(value: str) -> set[str]:
    return {value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}


class _Masks:
    """Looks values up by their first word, so a text is read once however many there are."""

    def __init__(self, kinds: dict[str, str]) -> None:
        numbers: Counter[str] = Counter()
        self._masks: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = {}
        self._anywhere: list[str] = []  # these may sit inside a word, as in a URL's %20
        for value, kind in kinds.items():
            numbers[kind] += 1
            mask = MASK if kind == "secret" else f"[{kind} {numbers[kind]}]"
            for spelling in sorted(_spellings(value) - self._masks.keys()):
                self._masks[spelling] = mask
                self._lengths.setdefault(_WORD.findall(spelling)[0], set()).add(len(spelling))
                if kind in ("secret", "masked"):
                    self._anywhere.append(spelling)
        self._anywhere.sort(key=len, reverse=True)

    def put_on(self, text: str) -> str:
        text = redact(text)
        parts, done = [], 0
        for word in _WORD.finditer(text) if self._masks else ():
            start = word.start()
            lengths = self._lengths.get(word[0], ()) if start >= done else ()
            for end in sorted((start + length for length in lengths), reverse=True):
                is_whole = not text[end - 1 : end + 1].isalnum() or end == len(text)
                if is_whole and (mask := self._masks.get(text[start:end])):
                    parts += [text[done:start], mask]
                    done = end
                    break
        text = "".join([*parts, text[done:]])
        for value in self._anywhere:
            if len(value) >= _SHORTEST_CREDENTIAL or self._masks[value] != MASK:
                text = text.replace(value, self._masks[value])
        return text


def _rewritten(value: Any, rewrite: Callable[[str], str], is_data: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            rewrite(key) if is_data else key: item
            if key in _STRUCTURE and isinstance(item, str) and not is_data
            else _rewritten(item, rewrite, is_data or key == "arguments")
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_rewritten(item, rewrite, is_data) for item in value]
    if isinstance(value, str):
        return rewrite(value)
    if is_data and type(value) is int and (text := rewrite(str(value))) != str(value):
        return text
    return value
