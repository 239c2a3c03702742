"""The studies of PROFIT's appendix beside its own figures, planted interactions, and speed.

Finished runs in --work are reused, so the parts can be run separately and then printed together.
"""

import argparse
import time
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from harness import print_machine, print_table

import effselect
from effselect.models.options import ModelOptions
from effselect.profit.choosing import choose, retrain
from effselect.profit.options import InteractionOptions
from effselect.profit.ranking import Ranked, products
from effselect.profit.search import search
from effselect.profit.space import weighted_sum
from effselect.reading.generated import ClickGenerator, GeneratedField, Interaction
from effselect.reading.options import DataOptions
from effselect.reading.read import read
from effselect.training.evaluation import evaluate
from effselect.training.trainer import Trainer

# The search was developed on other seeds.
FIRST_SEED = 100
MIN_COUNTS = {"ml-1m": 2, "criteo": 10, "avazu": 5}
# Test AUC in the appendix's Tables 5 and 6.
PUBLISHED = {
    "linear": {"ml-1m": 0.8077, "criteo": 0.8095, "avazu": 0.7883},
    "mlp": {"ml-1m": 0.8075, "criteo": 0.8094, "avazu": 0.7881},
    "hybrid": {"ml-1m": 0.8078, "criteo": 0.8092, "avazu": 0.7885},
    "size 8": {"ml-1m": 0.8080, "criteo": 0.8091, "avazu": 0.7879},
    "size 16": {"ml-1m": 0.8088, "criteo": 0.8095, "avazu": 0.7883},
    "size 32": {"ml-1m": 0.8090, "criteo": 0.8099, "avazu": 0.7884},
}
VARIANTS = {
    **{output: {"output": output} for output in ("linear", "mlp", "hybrid")},
    **{f"size {dim}": {"dim": dim} for dim in (8, 16, 32)},
    **{f"rank {rank}": {"rank": rank} for rank in range(1, 6)},
    "one-step": {"search": "one-step"},
    **{f"orders {orders}": {"keep_orders": orders} for orders in ((1,), (1, 2), (1, 3), (2, 3), (3,))},
}
# The same number for every variant, so that only what is studied differs.
STUDIED_TOP = {"ml-1m": (4, 2), "criteo": (32, 8), "avazu": (32, 8)}
PLANTED_ROWS, PLANTED_STRENGTH, LOWER_SHARE = 100_000, 0.8, 0.3


def source(name: str, arguments: argparse.Namespace) -> Path:
    return arguments.movielens if name == "ml-1m" else arguments.samples / name


def auc_of(result, dataset) -> float:
    return evaluate(result.trained.model, dataset.test, Trainer().device).only.auc()


def appendix(arguments: argparse.Namespace) -> None:
    columns = {}
    for name in arguments.sets:
        dataset = read(source(name, arguments), DataOptions(preset=name, min_count=MIN_COUNTS[name], seed=FIRST_SEED))
        searches, aucs, columns[name] = {}, {}, []
        for label, changes in VARIANTS.items():
            dim, own = changes.get("dim", 16), {key: value for key, value in changes.items() if key != "dim"}
            options = InteractionOptions(top=STUDIED_TOP[name], **own)
            trainer, key = Trainer(ModelOptions(dim=dim), seed=FIRST_SEED), (dim, options.rank, options.search)
            if key not in searches:
                searches[key] = search(dataset, trainer, options).ranked
            if (dim, options) not in aucs:
                aucs[dim, options] = auc_of(choose(dataset, searches[key][1:], trainer, options)[0], dataset)
            theirs = f" ({PUBLISHED[label][name]:.4f})" if label in PUBLISHED else ""
            columns[name].append(f"{aucs[dim, options]:.4f}{theirs}")
    print_table(["Ours (the appendix's)", *columns], *map(list, zip(VARIANTS, *columns.values(), strict=True)))


def defaults(arguments: argparse.Namespace) -> None:
    rows = []
    for name in arguments.sets:
        options = {"dim": 16, "baselines": "none"} if name == "ml-1m" else {"baselines": "dcn"}
        runs = [
            effselect.interactions(
                source(name, arguments),
                preset=name,
                seed=seed,
                out=arguments.work / f"{name}-interactions-{seed}",
                **options,
            )
            for seed in range(FIRST_SEED, FIRST_SEED + 3)
        ]
        aucs = [f"{fmean(run.metrics[model]['test']['auc'] for run in runs):.4f}" for model in runs[0].metrics]
        kept = ", ".join(
            "{kept[2]} + {kept[3]}".format(kept=[0, *run.record["interactions"]["kept"].values()]) for run in runs
        )
        priority = fmean(run.record["interactions"]["order_priority"] for run in runs)
        rows.append([name, kept, *[*aucs, ""][:2], f"{priority:.2f}"])
        for run in runs if name == "ml-1m" else ():
            for (order,), own in run.interactions.group_by("order", maintain_order=True):
                print(f"Order {order}: {', '.join(own['fields'].list.join(' x '))}")
    print_table(["", "Pairs + triples kept", "Test AUC", "Full DCN", "Order priority"], *rows)


def planted(arguments: argparse.Namespace, lower_share: float = LOWER_SHARE) -> None:
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + 10):
        random = np.random.default_rng(seed)
        places = random.permutation(20).tolist()
        sets = [sorted(places[:2]), sorted(places[2:4]), sorted(places[4:7])]
        weak = lower_share * PLANTED_STRENGTH
        fields = tuple(GeneratedField(str(n), 30, 0.5, effect=weak * (n in places[:7])) for n in range(20))
        terms = [*((own, PLANTED_STRENGTH) for own in sets), *((own, weak) for own in combinations(sets[2], 2))]
        generator = ClickGenerator(
            fields, tuple(Interaction(tuple(map(str, own)), size) for own, size in terms), -0.5, seed
        )
        dataset, trainer = (
            read(generator.frame(PLANTED_ROWS), DataOptions(label="click", seed=seed)),
            Trainer(seed=seed),
        )
        ranked = search(dataset, trainer, options := InteractionOptions()).ranked[1:]
        rows.append([sorted(ranked[0].sets[:2].tolist()) == sorted(sets[:2]), ranked[1].sets[0].tolist() == sets[2]])
        if lower_share:
            best = choose(dataset, ranked, trainer, options)[0]
            drawn = [own.sets[random.permutation(len(own))[:n]] for own, n in zip(ranked, best.counts, strict=True)]
            rivals = ([Ranked(own, np.ones(len(own)), np.ones(len(own))) for own in drawn], [])
            rows[-1] += [
                auc_of(own, dataset) for own in (best, *(retrain(dataset, kept, trainer, options) for kept in rivals))
            ]
    pairs, triples, *aucs = map(np.array, zip(*rows, strict=True))
    print(
        f"Lower orders at {lower_share}: both pairs first in {pairs.sum()} of 10 seeds, the triple in {triples.sum()}."
    )
    if aucs:
        wins = (aucs[0] > np.maximum(*aucs[1:])).sum()
        print(
            "Test AUC {:.4f}; as many random ones {:.4f}; none {:.4f}.".format(*map(np.mean, aucs)), f"{wins} wins.\n"
        )


def fastest(work, repeats: int = 3) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def speed(arguments: argparse.Namespace) -> None:
    embeddings, factors = torch.randn(2048, 39, 8, requires_grad=True), torch.randn(4, 39, requires_grad=True)

    def enumerated() -> None:
        for sets in torch.combinations(torch.arange(39), 3).split(64):
            crossed = products(embeddings.transpose(0, 1).contiguous(), sets).sum(2)
            (factors.T[sets].prod(1).sum(1) @ crossed).sum().backward()

    ours, plain = fastest(lambda: weighted_sum(embeddings, factors, 3).sum().backward(), 20), fastest(enumerated)
    print(f"Order 3, forward and backward: {1000 * ours:.1f} ms against {1000 * plain:.0f} ms, {plain / ours:.0f}x.\n")

    data, work = arguments.samples / "criteo", arguments.work
    shared = {"preset": "criteo", "seed": FIRST_SEED}
    pruned = effselect.select(data, keep="10%", retrain=False, out=work / "criteo-tenth", **shared)
    runs = {
        "Full DCN": effselect.select(data, keep="100%", method="frequency", out=work / "criteo-whole", **shared),
        "Interactions": effselect.interactions(
            data, baselines="dcn", out=work / f"criteo-interactions-{FIRST_SEED}", **shared
        ),
        "Interactions on 10% of the values": effselect.interactions(
            data, vocabulary=pruned.path, baselines="none", out=work / "criteo-both"
        ),
    }
    rows = [
        [
            name,
            f"{run.metrics['selected']['test']['auc']:.4f}",
            f"{run.record['bytes']['selected']['weights'] / 1e6:.2f} MB",
            f"{sum(run.record['rows'].values()) / fastest(lambda run=run: run.predict(data), 7):,.0f}",
            f"{run.record['models'][0]['predicted_rows_per_second']:,.0f}" if "models" in run.record else "",
        ]
        for name, run in runs.items()
    ]
    rows[0][-1] = f"{runs['Interactions'].record['models'][1]['predicted_rows_per_second']:,.0f}"
    print_table(["", "Test AUC", "Weights", "Rows per second from the file", "From encoded rows"], *rows)


PARTS = {
    "defaults": defaults,
    "appendix": appendix,
    "planted": planted,
    "pure-triple": lambda arguments: planted(arguments, 0.0),
    "speed": speed,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--samples", type=Path, help="holds criteo/train.txt and avazu/train.csv")
    parser.add_argument("--movielens", type=Path, help="holds ratings.dat and users.dat")
    parser.add_argument("--sets", nargs="+", choices=MIN_COUNTS, default=list(MIN_COUNTS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    print_machine()
    for part in arguments.parts:
        PARTS[part](arguments)


if __name__ == "__main__":
    main()
