"""Deploy a model on a table: find a new class, label it, and carry on in the second month."""

from pathlib import Path

import numpy as np
import pandas as pd
from gda import DomainAdapter

STATES = ["healthy", "worn", "loose", "leaking"]
SIGNATURES = np.random.default_rng(0).normal(scale=2, size=(len(STATES), 12))
DRIFT = np.random.default_rng(1).normal(scale=0.5, size=12)


def write_readings(path: str, month: int, state_count: int) -> pd.Series:
    """Write a CSV of pumps whose sensors drift each month, and return their true states."""
    generator = np.random.default_rng(10 + month)
    states = generator.integers(state_count, size=400)
    values = SIGNATURES[states] + month * DRIFT + generator.normal(size=(400, 12))
    values[generator.random(values.shape) < 0.01] = np.nan
    table = pd.DataFrame(values.round(2)).add_prefix("sensor_")
    table["pump"] = [f"P{month}-{row:03d}" for row in range(len(table))]
    table["maker"] = generator.choice(["Ardo", "Brix"], len(table))
    truth = pd.Series(np.array(STATES)[states])
    (table if month else table.assign(state=truth)).to_csv(path, index=False)
    return truth


Path("pumps").mkdir(exist_ok=True)
write_readings("pumps/history.csv", month=0, state_count=3)  # no pump has leaked yet
january_truth = write_readings("pumps/january.csv", month=1, state_count=4)
february_truth = write_readings("pumps/february.csv", month=2, state_count=4)

# January: adapt, and reject the pumps that are in no known state.
january = pd.read_csv("pumps/january.csv")
model = DomainAdapter(label_column="state", id_column="pump", reject=True)
model.fit("pumps/history.csv", X_target=january)
rejected = model.transduction_ == "unknown"
print(f"January: {rejected.sum()} pumps rejected, {(january_truth == 'leaking').sum()} leak")

# Inspect 12 pumps. Here the answers come from the generator, and some name a new state.
rows = model.select_samples(12)
model.fit_target(january, X_labeled=january.iloc[rows], y_labeled=january_truth[rows])
model.save("pumps/model")
print(f"After 12 answers, the classes are {', '.join(model.classes_)}")

# February: only the saved model is needed.
february = pd.read_csv("pumps/february.csv")
model = DomainAdapter.load("pumps/model").fit_target(february)
february[["pump"]].assign(state=model.transduction_).to_csv("pumps/predictions.csv", index=False)
accuracy = np.mean(model.transduction_ == february_truth)
print(f"February: accuracy {accuracy:.1%}, in pumps/predictions.csv")
