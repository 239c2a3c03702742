"""A script that fits XGBoost in a process without PyTorch. It must import nothing of effselect.

Its argument holds the classifier's parameters as JSON, and its standard input an `.npz` of rates, labels and weights.
The last line that it prints lists the fields' importances.
"""

import io
import json
import sys

import numpy as np

if __name__ == "__main__":
    from xgboost import XGBClassifier

    sample = np.load(io.BytesIO(sys.stdin.buffer.read()))
    booster = XGBClassifier(**json.loads(sys.argv[1]))
    booster.fit(sample["rates"], sample["labels"], sample_weight=sample["weights"])
    print(json.dumps(booster.feature_importances_.tolist()))
