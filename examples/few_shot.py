"""Train on a few labelled target samples per class as well, and score on other target samples."""

import numpy as np
from gda import DomainAdapter
from gda.data import font_digits, handwritten_digits

printed, handwritten = font_digits(per_class=50), handwritten_digits()
pool, target = handwritten.take(range(100)), handwritten.take(range(100, 700))
X, X_pool, X_target = (domain.samples.flatten(1) for domain in (printed, pool, target))
y_pool = np.array(pool.labels)

accuracies = {}
for per_class in (0, 1, 3):
    indices = [row for digit in pool.classes for row in np.flatnonzero(y_pool == digit)[:per_class]]
    labeled = {"X_labeled": X_pool[indices], "y_labeled": y_pool[indices]} if per_class else {}
    model = DomainAdapter().fit(X, printed.labels, X_target=X_target, **labeled)
    accuracies[per_class] = np.mean(model.transduction_ == target.labels)
    print(f"{per_class} labelled per class: {accuracies[per_class]:.1%}")
