"""What earlier days say about each value, in a form that today's rows can be added to."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from effselect.dataset import Dataset
from effselect.scoring.loss_terms import LossTerms
from effselect.scoring.regression import INITIAL_VARIANCE, learned_variance

# Traffic is forgotten faster than effects, so that an id that has gone soon frees its row.
TRAFFIC_AGEING = 0.6
# A value without a row is expected to interact this much as those with one do.
EXPECTED_INTERACTION = 0.5
VARIANCE_ROUNDS = 10


@dataclass(frozen=True)
class Evidence:
    """One head's aged sums per value. Effects are measured beside the model's other values, so a copy has none."""

    occurrences: np.ndarray
    count: np.ndarray
    curvature: np.ndarray
    """The precision that the rows give the value's effect."""
    pull: np.ndarray
    """The effect on the head's output, against OOV, times that precision."""
    interaction: np.ndarray
    """The gain from how the effect varies among rows. It is measured only while the value has a row."""
    traffic: np.ndarray
    """The curvature of recent days."""

    @classmethod
    def of_day(cls, dataset: Dataset, terms: LossTerms, has_row: np.ndarray) -> Self:
        """Per id of the dataset."""
        layout = dataset.layout
        # What all values without a row have in common is OOV's to learn.
        residual, curvature = (
            np.add.reduceat(each * ~has_row, layout.starts) for each in (terms.residual, terms.curvature)
        )
        common = np.repeat(residual / (curvature + 1), layout.sizes) * ~has_row
        pull = terms.residual - common * terms.curvature + terms.change * has_row
        varying = terms.squared_change - terms.change**2 / np.maximum(terms.curvature, 1e-12)
        return cls(
            dataset.occurrences,
            dataset.counts,
            terms.curvature,
            pull,
            np.maximum(varying, 0) * has_row,
            terms.curvature,
        )

    def columns(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def after(self, earlier: Self, ageing: float) -> Self:
        """Today's evidence with the same values' earlier evidence, which counts `ageing` as much as it did."""
        rates = dict.fromkeys(self.columns(), ageing) | {"traffic": min(ageing, TRAFFIC_AGEING)}
        return type(self)(
            **{name: sums + rates[name] * getattr(earlier, name) for name, sums in self.columns().items()}
        )

    def variances(self, vocabulary: np.ndarray, vocabularies: int) -> np.ndarray:
        """The prior variance of each vocabulary's effects. `vocabulary` is each value's."""
        variances = np.full(vocabularies, INITIAL_VARIANCE)
        for _ in range(VARIANCE_ROUNDS):
            posterior = 1 / (self.curvature + 1 / variances[vocabulary])
            sums = (
                np.bincount(vocabulary, each, vocabularies)
                for each in ((self.pull * posterior) ** 2, self.curvature * posterior)
            )
            variances = learned_variance(*sums)
        return variances

    def effect_and_worth(self, vocabulary: np.ndarray, has_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each value's likeliest effect, and twice the log-likelihood that its row would add to recent traffic."""
        posterior = 1 / (self.curvature + 1 / self.variances(vocabulary, vocabulary.max() + 1)[vocabulary])
        effect, certainty = self.pull * posterior, self.curvature * posterior
        gained, measured = (np.bincount(vocabulary, each * has_row) for each in (self.interaction, self.curvature))
        expected = EXPECTED_INTERACTION * (gained / (measured + 1))[vocabulary] * certainty
        interaction = np.maximum(self.interaction / np.maximum(self.curvature, 1e-12), expected)
        return effect, self.traffic * (effect**2 + interaction)
