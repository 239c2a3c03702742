"""The columns in which a bundle takes a user's raw rows, and the old ids that keep a meaning of their own in it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch

from effselect.errors import require
from effselect.jobs.own_model.batch_inputs import PLAIN_BATCHES, BatchSample, Feed
from effselect.jobs.own_model.raw_keys import Texts
from effselect.learners.module.embedding_hooks import HookedModel
from effselect.learners.module.module_ids import ModuleIds, TableGroup
from effselect.learners.module.tables import padding_of
from effselect.runs.record import JsonObject

# Each checks about a thousand raw ids of every field.
MOST_SWEEPS = 100


@dataclass
class KeyedGroup:
    """Tables that share their ids, and have raw ids. Each field is one of the lookup's vocabularies."""

    name: str
    """The table that `keys` names."""
    tables: TableGroup
    raw_ids: list[str | None]
    first_vocabulary: int
    padding: set[int]
    """As the tables declare it, and as sequences show it."""
    compared_ids: set[int] = field(default_factory=set)
    """Those which the model may compare with: padding, and what an input of 0 becomes."""

    def field_of(self, old_ids: Any) -> Any:
        return np.searchsorted(self.tables.field_starts, old_ids, "right") - 1

    def named_ids(self, field: int) -> np.ndarray:
        """The field's old ids that have a raw id, and are no padding."""
        start, end = [*self.tables.field_starts, len(self.raw_ids)][field : field + 2]
        return start + np.flatnonzero(self._is_named[start:end])

    @cached_property
    def _is_named(self) -> np.ndarray:
        return np.array([raw is not None and old_id not in self.padding for old_id, raw in enumerate(self.raw_ids)])

    def unknown_ids(self) -> list[int | None]:
        """For each field, its row without a raw id. Of several, the most used one that is no padding."""
        counts, starts = self.tables.counts, self.tables.field_starts
        unnamed, seen = np.flatnonzero([raw is None for raw in self.raw_ids]), np.flatnonzero(counts)
        # A field may begin anywhere after the last id that was seen in the one before.
        lows = [0, *(seen[seen < start].max(initial=-1) + 1 for start in starts[1:])]
        ordered = unnamed if self.raw_ids[0] is None else unnamed[::-1]
        return [
            min(ordered[(low <= ordered) & (ordered < end)].tolist(), key=self._unfitness, default=None)
            for low, end in zip(lows, [*starts[1:], len(counts)], strict=True)
        ]

    def _unfitness(self, old_id: int) -> tuple[bool, int]:
        return old_id in self.padding, -int(self.tables.counts[old_id])


class ServedColumns:
    """`columns` describes every input, of which the graph may need only some."""

    def __init__(self, hooked: HookedModel, ids: ModuleIds, texts: Texts, sample: BatchSample) -> None:
        self.sample, self.groups = sample, list(_keyed_groups(hooked, ids, texts))
        self._group_of = {table: group for group in self.groups for table in group.tables.tables}
        self._feeds = sample.feeds(hooked, self._group_of)
        fed = {self._group_of[feed.table].name for feeds in self._feeds.values() for feed in feeds if feed}
        for group in self.groups:
            require(
                group.name in fed,
                f"No input of a batch reaches {group.name!r} as it is, or plus an offset. {PLAIN_BATCHES} "
                "If the model computes these ids, as by hashing, take the table out of keys.",
            )
        self.columns = [column for place in sample.inputs for column in self._columns_of(place)]
        taken: Counter[str] = Counter()
        for column in self.columns:
            taken[name := column["name"]] += 1
            column["name"] = name if taken[name] == 1 else f"{name}_{taken[name]}"

    def raw_rows(
        self, columns: Sequence[JsonObject], given: Sequence[torch.Tensor] = ()
    ) -> tuple[list[JsonObject], list[torch.Tensor]]:
        """The sample, or inputs like it, as `predict` takes them, and the inputs that those rows stand for."""
        tensors = (values.clone().contiguous() for values in given or self.sample.inputs.values())
        inputs = dict(zip(map(input_name, self.sample.inputs), tensors, strict=True))
        fields = [(group, unknown) for group in self.groups for unknown in group.unknown_ids()]
        cells = {}
        for column in columns:
            values = inputs[column["input"]].view(len(inputs[column["input"]]), -1)[:, column["start"] :]
            lists = values[:, : len(column["parts"])].tolist()
            for row, entries in enumerate(lists):
                for place in (places := _unpadded(column, entries)):
                    if part := column["parts"][place]:
                        group, unknown = fields[part["vocabulary"]]
                        entries[place] = group.raw_ids[int(entries[place]) + part["offset"]]
                        if entries[place] is None and unknown is not None:  # no raw id names a second such row
                            values[row, place] = unknown - part["offset"]
                lists[row] = [entries[place] for place in places]
            cells[column["name"]] = lists if column["is_list"] else [entries[0] for entries in lists]
        return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)], [*inputs.values()]

    def sweeps(self) -> Iterator[list[torch.Tensor]]:
        """Copies of the sample's inputs that, together, give each column every raw id of its field, or a spread."""
        fields = []
        for number, feeds in enumerate(self._feeds.values()):
            for column, feed in enumerate(feeds):
                if feed:
                    group, values = self._group_of[feed.table], [*self.sample.inputs.values()][number]
                    ids = values.reshape(len(values), -1)[:, column].long().cpu().numpy() + feed.offset
                    places = np.flatnonzero(~np.isin(ids, list(group.padding)))
                    named = group.named_ids(int(group.field_of(ids.max())))
                    fields.append((number, column, places, named - feed.offset))
        rows = len(next(iter(self.sample.inputs.values())))
        copies = min(-(-max(len(named) for *_, named in fields) // rows), MOST_SWEEPS)
        for copy in range(copies):
            inputs = [values.clone().contiguous() for values in self.sample.inputs.values()]
            for number, column, places, named in (each for each in fields if len(each[2]) and len(each[3])):
                spread = np.linspace(0, len(named) - 1, copies * len(places)).round().astype(int)[copy::copies]
                inputs[number].view(rows, -1)[places, column] = torch.from_numpy(named[spread]).to(inputs[number])
            yield inputs

    def filled(self, group: KeyedGroup, old_id: int) -> list[torch.Tensor]:
        """The sample's inputs, with this id wherever they feed the group."""
        inputs = [values.clone().contiguous() for values in self.sample.inputs.values()]
        for values, feeds in zip(inputs, self._feeds.values(), strict=True):
            for column, feed in enumerate(feeds):
                if feed and self._group_of[feed.table] is group:
                    values.view(len(values), -1)[:, column] = old_id - feed.offset
        return inputs

    def _columns_of(self, place: int) -> Iterator[JsonObject]:
        """A dict's value is one column. Any other input has one for each table, and for each run of numbers."""
        feeds, key, start = self._feeds[place], self.sample.keys.get(place), 0
        values = self.sample.inputs[place].reshape(len(self.sample.inputs[place]), -1)
        for name, run in groupby(feeds, lambda feed: key or (feed and self._group_of[feed.table].name)):
            run_feeds = list(run)
            ids = values[:, start : start + len(run_feeds)].long().cpu().numpy()
            parts = [feed and self._part(feed, column) for feed, column in zip(run_feeds, ids.T, strict=True)]
            yield {
                "name": input_name(place) if name is None else name,
                "input": input_name(place),
                "start": start,
                "is_list": len(parts) > 1,
                "parts": parts,
                **self._padding(run_feeds[0] if len(parts) > 1 and parts == parts[:1] * len(parts) else None, ids),
            }
            start += len(parts)

    def _part(self, feed: Feed, ids: np.ndarray) -> JsonObject:
        group = self._group_of[feed.table]
        if 0 <= feed.offset < len(group.raw_ids):
            group.compared_ids.add(feed.offset)
        vocabulary = group.first_vocabulary + max(int(group.field_of(ids.max() + feed.offset)), 0)
        return {"vocabulary": vocabulary, "offset": feed.offset}

    def _padding(self, feed: Feed | None, ids: np.ndarray) -> JsonObject:
        """Of a sequence: the table's padding, or else the row without a raw id that the sequence holds most."""
        if feed is None:
            return {"padding": None, "pads_left": False}
        group, ids = self._group_of[feed.table], ids + feed.offset
        counts = Counter(ids[(ids >= 0) & (ids < len(group.raw_ids))].tolist())
        candidates = group.padding or [old_id for old_id in counts if group.raw_ids[old_id] is None]
        if (padding := max(candidates, key=counts.__getitem__, default=None)) is not None:
            group.padding.add(padding)
            group.compared_ids.add(padding)
        return {"padding": padding, "pads_left": bool((ids[:, 0] == padding).sum() > (ids[:, -1] == padding).sum())}


def input_name(place: int) -> str:
    return f"input_{place}"


def _unpadded(column: JsonObject, entries: list[Any]) -> range:
    places = range(len(entries))
    if column["padding"] is None:
        return places
    real = [place for place in places if entries[place] + column["parts"][0]["offset"] != column["padding"]]
    return places[:0] if not real else places[real[0] :] if column["pads_left"] else places[: real[-1] + 1]


def _keyed_groups(hooked: HookedModel, ids: ModuleIds, texts: Texts) -> Iterator[KeyedGroup]:
    vocabularies = 0
    for group in ids.groups:
        if names := [name for name in texts if name in group.tables]:
            require(
                all(texts[name] == texts[names[0]] for name in names),
                f"{' and '.join(map(repr, names))} are given the same ids, but have other keys. Give keys for one.",
            )
            padding = {row for name in group.tables if (row := padding_of(hooked.tables[name])) is not None}
            yield KeyedGroup(names[0], group, texts[names[0]], vocabularies, padding, set(padding))
            vocabularies += len(group.field_starts)
