"""One run of each experiment of Emara, Fakhr and Abdelhalim (2016). A run's number seeds all of it."""

from benchmarks.papers.datasets import DataSets, paper_split
from benchmarks.papers.scoring import curve_scores, hamming_distances, same_class, true_neighbours
from twindex.evaluation import curves
from twindex.settings.twin import TwinSettings

BASELINES = {"LSH": "lsh", "SH": "sh", "ITQ": "itq", "BRE": "bre", "MLH": "mlh"}


def paper(**changes: object) -> TwinSettings:
    return TwinSettings(preset="paper", **changes)


def hashers(sets: DataSets, run: int) -> dict:
    """Section 4.4: every hasher, without labels."""
    methods = BASELINES | {
        "FAST (paper)": paper(pso=False, ga=False),
        # Over all three million pairs, Eq. 11 would take longer than the rest of the comparison.
        "GA-PSO (paper)": paper(partners=256),
        "GA-PSO (twindex)": TwinSettings(train_weights=False),
        "Twin": "twin",
    }
    record = {}
    for name, features in (("MNIST", sets.mnist[0]), ("CIFAR-10", sets.cifar_gist)):
        split = paper_split(features, run)
        relevant = true_neighbours(split)
        for bits in (16, 30, 50):
            case = record[f"{name}, {bits} bits"] = {}
            linear = {"Twin, linear": TwinSettings(hidden=0)} if bits == 30 else {}
            for label, method in (methods | linear).items():
                distances, seconds = hamming_distances(method, split, bits, run)
                case[label] = curve_scores(distances, relevant, bits) | {"seconds": seconds}
    return record


def supervision(sets: DataSets, run: int) -> dict:
    """Section 4.3: FAST on COREL from one pool of 8,000 neurons, with and without labels."""
    split, record = sets.corel_split(run), {}
    for bits in (16, 32, 64, 128, 256, 512):
        case = record[f"{bits} bits"] = {}
        for drop in (False, True):
            for supervised in (False, True):
                method = paper(pool=8000, pso=False, ga=False, drop_correlated=drop)
                distances, _ = hamming_distances(method, split, bits, run, supervised)
                counts = curves.radius_counts(distances, same_class(split), bits)
                label = ("Supervised" if supervised else "Unsupervised") + ", correlated dropped" * drop
                case[label] = {f"class precision@{k}": curves.precision_at(counts, k).mean() for k in (20, 1)}
    return record


def corel(sets: DataSets, run: int) -> dict:
    """Section 4.5: FAST against GA-PSO at 50 bits. One seed gives every method the same 200 neurons."""
    methods = {
        "FAST (paper)": paper(pso=False, ga=False),
        "FAST, correlated dropped": paper(pso=False, ga=False, drop_correlated=True),
        "PSO alone (paper)": paper(ga=False),
        "GA alone (paper)": paper(pso=False),
        "GA-PSO (paper)": paper(),
        "GA-PSO (twindex)": TwinSettings(orthogonal=False, train_weights=False),
        "Twin": TwinSettings(orthogonal=False),
    }
    split = sets.corel_split(run)
    truths = {"COREL, true neighbours": true_neighbours(split), "COREL, same class": same_class(split)}
    found = {label: hamming_distances(method, split, 50, run)[0] for label, method in methods.items()}
    return {
        case: {label: curve_scores(distances, relevant, 50) for label, distances in found.items()}
        for case, relevant in truths.items()
    }


def classes(sets: DataSets, run: int) -> dict:
    """Supervised MNIST at 32 bits. LSH and ITQ cannot use the labels."""
    split, case = sets.labelled_mnist_split(run), {}
    relevant = same_class(split)
    methods = {label: name for label, name in BASELINES.items() if name != "sh"}
    for label, method in (methods | {"Twin, linear": TwinSettings(hidden=0), "Twin": "twin"}).items():
        distances, seconds = hamming_distances(method, split, 32, run, supervised=True)
        score = curves.mean_average_precision(curves.radius_counts(distances, relevant, 32))
        case[label] = {"class mAP": score, "seconds": seconds}
    return {"MNIST with labels, 32 bits": case}
