"""Which role each column plays: as the user and the preset say, and otherwise as its cells suggest."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from effselect.errors import InputError, require
from effselect.reading.chunks import Chunk, Header, Source, folded
from effselect.reading.options import DataOptions
from effselect.reading.presets import Preset
from effselect.reading.schema import CALENDAR, FieldRule, Schema
from effselect.reading.times import find_date_format, holds_numbers, share_of_dates

logger = logging.getLogger(__name__)

TIME_NAMES = ("time", "timestamp", "ts", "date", "datetime", "dt")
ROLE_NAMES = {
    "text": "ids",
    "bins": "numeric, in bins",
    "time_bins": "dates, in bins",
    "log_square": "counters, as floor(ln(z)^2) above 2",
} | dict.fromkeys(CALENDAR, "parts of the hour")


class Roles:
    """The schema as far as the header, the options and the first rows settle it.

    Whether the columns in `undecided` hold ids or numbers is left to the training rows.
    """

    def __init__(self, sources: Sequence[Source], options: DataOptions, preset: Preset | None) -> None:
        self._sources, self._options, self._preset = sources, options, preset
        self._header = header = sources[0].header
        self._claims: dict[str, str] = {}
        label = self._label()
        weight, group, time = (
            None if name is None else header.find(name, f" for --{option}")
            for option, name in (("weight", options.weight), ("group", options.group), ("time", options.time))
        )
        self._separators = list_separators(options, header)
        self._vocabularies = _shared_vocabularies(options.shared, header)
        ignored = self._named(options.ignore, "ignore", self._preset_field_names())
        self._claim("label", [label])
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

        rules = self._preset_rules(preset) if preset else self._plain_rules()
        if options.split == "time" and not time and preset and preset.time:
            time = header.find(preset.time, " to split by")
        sampled = [*(rule.column for rule in rules), *filter(None, (time, weight))]
        self.sample = next(sources[0].chunks(list(dict.fromkeys([*sampled, label]))))
        dated = {
            rule.column: share
            for rule in rules
            if not preset and self._claims.get(rule.column) in (None, "numeric")
            if (share := share_of_dates(self.sample.columns[rule.column]))
        }
        time = time or self._found_time(dated)
        rules = [
            self._completed(rule, rule.column in dated)
            for rule in rules
            if rule.column != time or rule.transform in CALENDAR
        ]
        require(bool(rules), f"{header.source} has no feature column left beside the label {label!r}.")
        self.undecided = {
            rule.column
            for rule in rules
            if not preset and rule.column not in self._claims and rule.column != group
            if rule.transform == "text" and not rule.multi_valued
        }
        split = self._split(time)
        used = {label, weight, group, time, *(rule.column for rule in rules)}
        self.schema = Schema(
            fields=tuple(rules),
            label=label,
            positive_above=preset.positive_above if preset and folded(label) in preset.labels else None,
            weight=weight,
            group=group,
            time=time,
            time_format=self._time_format(time) if time and split == "time" else None,
            split=split,
            left_out=tuple(name for name in header.names if name not in used),
            preset=options.preset,
            encoding=options.encoding,
            separator=options.separator,
            quoting=options.quoting,
        )

    def _label(self) -> str:
        header, name = self._header, self._options.label
        if name is None and self._preset:
            name = next(filter(header.match, self._preset.labels), self._preset.labels[0])
        if name is None:
            listed = ", ".join(map(repr, header.names[:30]))
            raise InputError(f"Name the column to predict with --label. {header.source} has {listed}.")
        return header.find(name, " for the label")

    def _preset_field_names(self) -> list[str]:
        return [rule.name for rule in self._preset.fields] if self._preset else []

    def _named(self, texts: Sequence[str], option: str, fields: Sequence[str] = ()) -> list[str]:
        """Columns or a preset's fields. Commas separate names, unless a column is called just that."""
        header = self._header
        names = (name for text in texts for name in ([text] if header.match(text) else text.split(",")))
        return [
            header.match(name) or (name if name in fields else header.find(name, f" for --{option}")) for name in names
        ]

    def _claim(self, option: str, names: Sequence[str]) -> None:
        for name in names:
            earlier = self._claims.setdefault(name, option)
            require(earlier == option, f"{name!r} is named in both --{earlier} and --{option}. Keep one.")

    def _plain_rules(self) -> list[FieldRule]:
        names = (name for name in self._header.names if self._claims.get(name) not in _NO_FEATURE)
        return [FieldRule.of(name, "bins" if self._claims.get(name) == "numeric" else "text") for name in names]

    def _preset_rules(self, preset: Preset) -> list[FieldRule]:
        """The preset's fields, and then any other column that the user gave a feature's role."""
        header, rules = self._header, []
        declared = {rule.column: rule for rule in self._plain_rules() if rule.column in self._claims}
        for rule in (*preset.fields, *(own for own in preset.optional_fields if header.match(own.column))):
            claim = self._claims.get(header.match(rule.name) or rule.name)
            if claim in _NO_FEATURE and not (claim == "time" and rule.transform in CALENDAR):
                continue
            column = header.find(rule.column, f", which --preset {self._options.preset} needs")
            own = declared.pop(column, None) if folded(rule.name) == folded(column) else None
            rules.append(own or replace(rule, column=column))
        return [*rules, *declared.values()]

    def _found_time(self, dated: dict[str, float]) -> str | None:
        """The date column that says when a row happened. One that is mostly empty cannot."""
        names = [name for name, share in dated.items() if share > 0.5 and name not in self._claims]
        if len(names) > 1 and self._splits_by_time():
            raise InputError(
                f"{self._header.source} has several date columns: {', '.join(map(repr, names))}. "
                "Name the one to split by in --time, or give --split random."
            )
        return names[0] if len(names) == 1 else None

    def _splits_by_time(self) -> bool:
        options = self._options
        return options.split != "random" and not (options.valid and options.test)

    def _split(self, time: str | None) -> str:
        if self._options.valid and self._options.test:
            return "given"
        require(bool(time) or self._options.split != "time", "--split time needs a column. Name it in --time.")
        return "time" if time and self._splits_by_time() else "random"

    def _completed(self, rule: FieldRule, dated: bool) -> FieldRule:
        name = rule.column
        rule = replace(rule, vocabulary=self._vocabularies.get(name, rule.vocabulary))
        if rule.transform == "text" and (name in self._separators or self.sample.columns[name].lengths is not None):
            return replace(rule, multi_valued=True, separator=self._separators.get(name))
        if dated:
            return replace(rule, transform="time_bins", time_format=self._date_format(name))
        return rule

    def _time_format(self, name: str) -> str | None:
        if not self._options.time_format and holds_numbers(self.sample.single(name)):
            return None
        return self._date_format(name)

    def _date_format(self, name: str) -> str:
        return self._options.time_format or find_date_format(chunks_of(self._sources, name), name)


_ID_OPTIONS = ("categorical", "multi-valued")
_NO_FEATURE = ("label", "weight", "time", "ignore")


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
        first = next(own for own in vocabularies.values() if own in merged)
        vocabularies = {name: first if own in merged else own for name, own in vocabularies.items()}
    return vocabularies


def log_roles(schema: Schema) -> None:
    roles: dict[str, list[str]] = defaultdict(list)
    for role, name in (("label", schema.label), ("weight", schema.weight), ("group", schema.group)):
        roles[role] += [name] if name else []
    roles["time, not a feature"] += [schema.time] if schema.time else []
    for rule in schema.fields:
        roles["multi-valued ids" if rule.multi_valued else ROLE_NAMES[rule.transform]].append(rule.name)
    for vocabulary in schema.vocabularies:
        if len(sharing := [rule.name for rule in schema.fields if rule.vocabulary == vocabulary]) > 1:
            roles[f"one vocabulary, {vocabulary!r}"] = sharing
    roles["left out"] = list(schema.left_out)
    for role, names in roles.items():
        if names:
            logger.info("%s: %s", role[0].upper() + role[1:], ", ".join(names))
    if schema.split == "time":
        logger.info("Rows are split by time, on %r. --split random overrides this.", schema.time)
    elif schema.split == "random" and not schema.preset and not schema.time:
        for rule in schema.fields:
            if folded(rule.name) in TIME_NAMES:
                logger.warning("Rows are split at random. If %r is their time, name it in --time.", rule.name)
