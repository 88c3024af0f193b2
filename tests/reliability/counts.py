"""Full counts run in batches, each of which is remembered once it has passed."""

import json
from collections import Counter

from tests.support.program import trial_folder


def in_batches(name, batches, run_batch):
    """Sums the counts that `run_batch(batch)` returns. A change to the product starts afresh."""
    folder, total = trial_folder(name), Counter()
    for number, batch in enumerate(batches):
        done = folder / f"{number}.json"
        if not done.exists():
            done.with_suffix(".partial").write_text(json.dumps(run_batch(batch)))
            done.with_suffix(".partial").replace(done)
        total.update(json.loads(done.read_text()))
    print(f"\n{name}: {dict(sorted(total.items()))}")
    return total
