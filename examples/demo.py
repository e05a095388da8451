"""Adapt printed digits to handwritten ones, with a small CNN trained from scratch. No download."""

from gda import DomainAdapter
from gda.data import font_digits, handwritten_digits

source, target = font_digits(per_class=200, seed=0), handwritten_digits()
print(f"{len(source):,} printed digits with labels, {len(target):,} handwritten without")

model = DomainAdapter(
    "spa",
    # The target's classes are about equally frequent, so pseudo-labels are balanced over a batch.
    options={"sharpen_over": "batch", "neighbor_weight": 3.0, "norm": "batch", "dropout": 0.2},
    backbone="digits_cnn",
    image_size=20,
    steps=1500,
    verbose=True,
)
baseline = model.source_only().fit(source, X_target=target.samples)
model.fit(source, X_target=target.samples)

# The target's labels are used only here, for scoring.
before = (baseline.transduction_ == target.labels).mean()
after = (model.transduction_ == target.labels).mean()
print(f"Accuracy on handwriting: {before:.1%} source only, {after:.1%} adapted")
