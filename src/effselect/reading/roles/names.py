"""What a column's name says. It counts only where the rows cannot tell."""

import re

_ID_ENDINGS = {"id", "uid", "uuid", "ip", "key", "code", "hash", "isbn", "sku", "zip", "zipcode", "phone", "version"}
_ENTITIES = (
    "user|item|movie|video|product|session|device|ad|customer|request|campaign|creative|advertiser|publisher|"
    "site|app|shop|store|seller|author|artist|song|book|article|brand|category|city|query"
)
_JOINED_ID = re.compile(rf"({_ENTITIES}|order)id")
_ENTITY = re.compile(rf"({_ENTITIES})( (no|nr|number|idx|index))?|order (no|nr|number)")
_TIME = re.compile(r"(event|log|click)?(time|timestamp|ts|date|datetime|dt)")
_TIME_WORDS = {"t", "ds", "day", "hour", "when", "at", "on", "epoch", "stamp"}
_EVENT_WORDS = {"event", "click", "clicked", "impression", "imp", "request", "log", "logged", "view", "interaction"}
_CLOCK_WORDS = {"server", "client", "local", "utc", "unix", "s", "sec", "seconds", "ms", "millis", "us", "ns"}
_ATTRIBUTE = re.compile(
    r"sign ?up|signed|regist|birth|\bdob\b|\bborn|join|upload|publi|releas|launch|expir|\b(first|last|since|until)\b"
)


def names_an_id(name: str) -> bool:
    """As `user_id` does, and `user` or `item_no`, but not `price_per_item`."""
    words = _words(name)
    has_id_ending = any(word in _ID_ENDINGS or _JOINED_ID.fullmatch(word) for word in words[-1:])
    return has_id_ending or bool(_ENTITY.fullmatch(" ".join(words)))


def names_a_time(name: str) -> bool:
    return any(word in _TIME_WORDS or _TIME.fullmatch(word) for word in _words(name)) or names_an_attribute(name)


def names_the_event_time(name: str) -> bool:
    """As `timestamp`, `dt` and `click_time` do, which have no word for anything but the event and its time."""
    words = set(_words(name)) - _EVENT_WORDS - _CLOCK_WORDS
    return bool(words) and all(word in _TIME_WORDS or _TIME.fullmatch(word) for word in words)


def names_an_attribute(name: str) -> bool:
    """Whether a date of this name belongs to a user or an item."""
    return bool(_ATTRIBUTE.search(" ".join(_words(name))))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_a-zA-Z]+", name)]
