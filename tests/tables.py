"""Synthetic tables with every type of column."""

import numpy as np
import pandas as pd


def sample_patients(row_count=90, seed=0, shift=0.0):
    """Return a table whose ``diagnosis`` depends on ``dose`` and ``ward``, sorted by it."""
    generator = np.random.default_rng(seed)
    classes = np.arange(row_count) * 3 // row_count
    dose = (4 * (classes == 1) + generator.normal(shift, 0.4, row_count)).round(2)
    frame = pd.DataFrame(
        {
            "patient": [f"{1000 * seed + row:06d}" for row in range(row_count)],
            "dose": dose,
            "income": generator.integers(1000, 90_000, row_count).astype(float),
            "ward": np.where(classes == 2, "east", generator.choice(["north", "west"], row_count)),
            "smoker": generator.random(row_count) < 0.4,
            "visit": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(generator.integers(0, 300, row_count), "D"),
            "diagnosis": np.array(["cold", "flu", "healthy"])[classes],
        }
    )
    frame.loc[3::11, "income"] = np.nan
    return frame
