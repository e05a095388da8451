"""The constants of the default method. ``docs/auto.md`` has the equations that they enter."""

LINEAR_RANGE = 2.0
"""The distance, in deviations, within which a column or a position is not compressed."""

MAX_RANGE = 7.0
"""The largest range of a column, in deviations: rare words would otherwise outweigh all others."""

MIN_SQUARED_NORM = 30.0
"""Rows much shorter than its root keep their length, which is informative in few dimensions."""

COMPONENT_COUNT = 256
"""The principal components kept. The time of a round is quadratic in it."""

SHRINKAGE = 0.5
"""The share of the mean variance added to each: a shift also moves the quietest directions."""

LABEL_NOISE = 0.01
"""The assumed share of wrong source labels and of corrupt rows. It bounds the scores too."""

NEIGHBOR_COUNT = 10
"""The neighbours of a node, and the samples that move a class mean half of the way to theirs."""

NEIGHBOR_WEIGHT = 0.7
"""PageRank's ``α``. Above it, a large class absorbs the small classes beside it."""

ROUND_COUNT = 6
"""The rounds of expectation maximisation, and the hops of each propagation."""

SHARPNESS = 2.0
"""The power of probabilities in a round. Unsharpened, all class means converge to the centre."""

SOURCE_WEIGHT = 0.4
"""The source model's share of a score, which stops self-training from drifting."""

PRIOR_SLOPE = 5.0
"""How quickly the prior turns from balancing the classes to Bayes' rule as counts get uneven."""

MAX_PRIOR_POWER = 0.7
"""The largest power of the proportions. At 1, which is Bayes' rule, rare classes lose recall."""

LABELED_WEIGHT = 3.0
"""The weight of a labelled target sample in its class mean, relative to an unlabelled one."""
