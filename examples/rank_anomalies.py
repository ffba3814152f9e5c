"""Rank the anomalies in a pump's sensor readings, with an autoencoder and with PCA.

Eight sensors follow two causes, speed and valve opening, along curves. In a faulty row one sensor shows a
value from another moment: ordinary in itself, and wrong only beside the others. PCA's flat plane misses
even the healthy rows by much; an autoencoder with the same two numbers a row follows the curves.

Run: python examples/rank_anomalies.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import twinzoo

SENSORS = ("rpm", "valve", "flow", "pressure", "power", "vibration", "temperature", "noise")
FAULTS = 30


def healthy_readings(rows: int, source: np.random.Generator) -> np.ndarray:
    speed, valve = source.uniform(0.2, 1, (2, rows))
    resonance = np.exp(-np.square((speed - 0.6) / 0.15))
    readings = np.column_stack(
        [
            3000 * speed,
            100 * valve,
            80 * speed * valve,
            9 * speed**2 * (1.1 - valve**2),
            40 * speed**3 * valve,
            1 + 4 * resonance,
            35 + 60 * np.square(valve - 0.6),
            60 + 10 * speed + 8 * resonance * valve,
        ]
    )
    return readings + source.normal(0, 0.02 * readings.std(axis=0), readings.shape)


def write_readings(path: Path, readings: np.ndarray) -> Path:
    np.savetxt(path, readings, fmt="%.4f", delimiter=",", header=",".join(SENSORS), comments="")
    return path


def main(out: Path) -> dict[str, dict[str, float]]:
    """For each method: the faults among its top ranks, and the area under its ROC curve."""
    out.mkdir(parents=True, exist_ok=True)
    source = np.random.default_rng(0)
    past, today = healthy_readings(4000, source), healthy_readings(1000, source)
    faulty = source.choice(len(today), FAULTS, replace=False)
    sensors = source.integers(len(SENSORS), size=FAULTS)
    today[faulty, sensors] = past[source.integers(len(past), size=FAULTS), sensors]
    past_file, today_file = write_readings(out / "past.csv", past), write_readings(out / "today.csv", today)

    run = twinzoo.train("shallow_ae", past_file, widths=(64, 32, 2), activation="elu", epochs=50, progress=False)
    rebuilt = twinzoo.reconstruct(run, today_file, out=out / "errors.csv", overwrite=True)
    twinzoo.plots.anomalies(run, today_file, count=6).savefig(out / "anomalies.png")

    scaler = StandardScaler().fit(past)
    pca, scaled = PCA(2).fit(scaler.transform(past)), scaler.transform(today)
    pca_errors = np.square(pca.inverse_transform(pca.transform(scaled)) - scaled).mean(axis=1)

    found, is_faulty = {}, np.isin(np.arange(len(today)), faulty)
    for method, errors in {"autoencoder": rebuilt.errors, "PCA": pca_errors}.items():
        caught, auc = int(is_faulty[np.argsort(-errors)[:FAULTS]].sum()), roc_auc_score(is_faulty, errors)
        print(f"{method:<13}{caught} of {FAULTS} faults are in its top {FAULTS}; ROC AUC {auc:.3f}")
        found[method] = {"caught": caught, "auc": auc}
    return found


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/rank_anomalies"))
