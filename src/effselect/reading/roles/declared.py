"""The roles that the user, a preset and the header declare. `inference` decides the others."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from effselect.errors import require
from effselect.reading.cells.chunks import Chunk, Header, Source, folded
from effselect.reading.options import DataOptions
from effselect.reading.presets.catalog import Preset
from effselect.reading.roles.targets import names_in, target_rules
from effselect.reading.schema import CALENDAR, FieldRule, Schema, TargetRule

logger = logging.getLogger(__name__)

ROLE_NAMES = {
    "text": "ids",
    "bins": "numeric, in bins",
    "time_bins": "dates, in bins",
    "log_square": "counters, as floor(ln(z)^2) above 2",
} | dict.fromkeys(CALENDAR, "parts of the hour")


class Roles:
    """The schema as far as it is declared, with the `reasons` by column. Any other column is text in it."""

    def __init__(self, sources: Sequence[Source], options: DataOptions, preset: Preset | None) -> None:
        header = sources[0].header
        self.header, self._options, self._preset = header, options, preset
        self._claims: dict[str, str] = {}
        targets = target_rules(sources, options, preset)
        weight, group, time = (
            None if name is None else header.find(name, f" for --{option}")
            for option, name in (("weight", options.weight), ("group", options.group), ("time", options.time))
        )
        self._separators = list_separators(options, header)
        self._vocabularies = _shared_vocabularies(options.shared, header)
        ignored = self._named(options.ignore, "ignore", self._preset_field_names())
        for target in targets:
            self._claim("regression" if target.numeric else "label", [target.column])
        self._claim("weight", [weight] if weight else [])
        self._claim("numeric", self._named(options.numeric, "numeric"))
        self._claim("multi-valued", list(self._separators))
        for option, names in (
            ("categorical", self._named(options.categorical, "categorical")),
            ("shared", list(self._vocabularies)),
        ):
            self._claim(option, [name for name in names if self._claims.get(name) not in _ID_OPTIONS])
        self._claim("time", [time] if time else [])
        self._claim("ignore", [name for name in ignored if name not in (weight, time)])
        self.allowed_leaks = set(self._named(options.allow_leak, "allow-leak", self._preset_field_names()))

        self.numeric = {name for name, option in self._claims.items() if option == "numeric"}
        self.reasons = {name: f"named in --{option}" for name, option in self._claims.items()}
        unclaimed = [] if preset else [name for name in header.names if name not in self._claims]
        self._typed = {name: header.declared[name] for name in unclaimed if name in header.declared}
        self._separators |= {name: " " for name, role in self._typed.items() if role == "list"}
        self.reasons |= dict.fromkeys(self._typed, "its type in the header")
        self.may_be_time = {name for name in unclaimed if self._typed.get(name, "numeric") == "numeric"}
        self.open = {name for name in unclaimed if name not in self._typed and name != group}
        """The columns about which nothing is declared."""
        if group:
            self.reasons.setdefault(group, "named in --group")

        rules = self._preset_rules(preset) if preset else self._plain_rules()
        if preset:
            self.reasons = dict.fromkeys(header.names, f"by --preset {options.preset}") | self.reasons
            if options.split == "time" and not time and preset.time:
                time = header.find(preset.time, " to split by")
        is_given = bool(options.valid and options.test)
        self.splits_by_time = options.split != "random" and not is_given
        """Whether the rows are split by the event's time, if there is one."""
        rules = [self._completed(rule) for rule in rules if rule.column != time or rule.transform in CALENDAR]
        self.schema = Schema(
            fields=tuple(rules),
            targets=targets,
            weight=weight,
            group=group,
            time=time,
            split="given" if is_given else "time" if time and self.splits_by_time else "random",
            preset=options.preset,
            encoding=options.encoding,
            separator=options.separator,
            quoting=options.quoting,
        )

    def _preset_field_names(self) -> list[str]:
        return [rule.name for rule in self._preset.fields] if self._preset else []

    def _named(self, texts: Sequence[str], option: str, fields: Sequence[str] = ()) -> list[str]:
        """Columns or a preset's fields."""
        header, names = self.header, names_in(texts, self.header)
        return [
            header.match(name) or (name if name in fields else header.find(name, f" for --{option}")) for name in names
        ]

    def _claim(self, option: str, names: Sequence[str]) -> None:
        for name in names:
            earlier = self._claims.setdefault(name, option)
            require(earlier == option, f"{name!r} is named in both --{earlier} and --{option}. Keep one.")

    def _plain_rules(self) -> list[FieldRule]:
        names = (name for name in self.header.names if self._claims.get(name) not in _NO_FEATURE)
        numeric = self.numeric | {name for name, role in self._typed.items() if role == "numeric"}
        return [FieldRule.of(name, "bins" if name in numeric else "text") for name in names]

    def _preset_rules(self, preset: Preset) -> list[FieldRule]:
        """The preset's fields, and then any other column that the user gave a feature's role."""
        header, rules = self.header, []
        declared = {rule.column: rule for rule in self._plain_rules() if rule.column in self._claims}
        for rule in (*preset.fields, *(extra for extra in preset.optional_fields if header.match(extra.column))):
            claim = self._claims.get(header.match(rule.name) or rule.name)
            if claim in _NO_FEATURE and not (claim == "time" and rule.transform in CALENDAR):
                continue
            column = header.find(rule.column, f", which --preset {self._options.preset} needs")
            override = declared.pop(column, None) if folded(rule.name) == folded(column) else None
            rules.append(override or replace(rule, column=column))
        return [*rules, *declared.values()]

    def _completed(self, rule: FieldRule) -> FieldRule:
        name = rule.column
        rule = replace(rule, vocabulary=self._vocabularies.get(name, rule.vocabulary))
        if rule.transform == "text" and name in self._separators:
            return replace(rule, multi_valued=True, separator=self._separators[name])
        return rule


_ID_OPTIONS = ("categorical", "multi-valued")
_NO_FEATURE = ("label", "regression", "weight", "time", "ignore")


def chunks_of(sources: Sequence[Source], name: str) -> Iterator[Chunk]:
    return (chunk for source in sources for chunk in source.chunks([name]))


def list_separators(options: DataOptions, header: Header) -> dict[str, str | None]:
    """The columns in `--multi-valued`, each with what joins its elements."""
    separators: dict[str, str | None] = {}
    for text in options.multi_valued:
        name, separator = text, None
        if not header.match(text) and "=" in text:
            # The name and the separator may both hold `=`.
            cuts = [at for at, mark in enumerate(text) if mark == "="]
            cut = next((at for at in cuts if header.match(text[:at])), cuts[0])
            name, separator = text[:cut], text[cut + 1 :].replace("\\t", "\t")
            require(bool(separator), f"--multi-valued {text!r} names no separator after the '='.")
        separators[header.find(name, " for --multi-valued")] = separator
    return separators


def _shared_vocabularies(texts: Sequence[str], header: Header) -> dict[str, str]:
    """For each column in `--shared`, the name of its vocabulary. Groups that overlap are one."""
    vocabularies: dict[str, str] = {}
    for text in texts:
        names = [header.find(name, " for --shared") for name in text.split("+")]
        require(len(set(names)) > 1, f"--shared {text!r} needs two different columns.")
        merged = {vocabularies.setdefault(name, name) for name in names}
        first = next(vocabulary for vocabulary in vocabularies.values() if vocabulary in merged)
        vocabularies = {
            name: first if vocabulary in merged else vocabulary for name, vocabulary in vocabularies.items()
        }
    return vocabularies


def role_name(rule: FieldRule) -> str:
    return "multi-valued ids" if rule.multi_valued else ROLE_NAMES[rule.transform]


def target_role(rule: TargetRule) -> str:
    if rule.positive_from is not None:
        return f"label, positive from {rule.positive_from:g}"
    return "numeric target" if rule.numeric else "label"


def log_roles(schema: Schema) -> None:
    roles: dict[str, list[str]] = defaultdict(list)
    for target in schema.targets:
        roles[target_role(target)].append(target.column)
    for role, name in (("weight", schema.weight), ("group", schema.group)):
        roles[role] += [name] if name else []
    roles["time, not a feature"] += [schema.time] if schema.time else []
    for rule in schema.fields:
        roles[role_name(rule)].append(rule.name)
    for vocabulary in schema.vocabularies:
        if len(sharing := [rule.name for rule in schema.fields if rule.vocabulary == vocabulary]) > 1:
            roles[f"one vocabulary, {vocabulary!r}"] = sharing
    roles["left out"] = list(schema.left_out)
    for role, names in roles.items():
        if names:
            logger.info("%s: %s", role[0].upper() + role[1:], ", ".join(names))
    if schema.split == "time":
        logger.info("Rows are split by time, on %r. --split random overrides this.", schema.time)
