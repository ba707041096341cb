"""A small generated pair of tables, as an example of the reader's input."""

import numpy as np
import pandas as pd

_ACCOUNT_COUNT = 600


def generate_example_tables(seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return synthetic accounts and transfers. Fraudsters tend to be new, share devices and pay
    each other.
    """
    rng = np.random.default_rng(seed)
    is_fraud = rng.random(_ACCOUNT_COUNT) < 0.12
    ids = np.array([f"A{number:04}" for number in range(1, _ACCOUNT_COUNT + 1)])

    def sample_flags(fraud_probability: float, honest_probability: float) -> np.ndarray:
        return rng.random(_ACCOUNT_COUNT) < np.where(is_fraud, fraud_probability, honest_probability)

    age = np.ceil(rng.exponential(np.where(sample_flags(0.6, 0.1), 25, 500))).astype(int)
    device = np.where(
        sample_flags(0.5, 0.02),
        rng.integers(12, size=_ACCOUNT_COUNT),
        100 + rng.integers(900, size=_ACCOUNT_COUNT),
    )
    accounts = {
        "account_id": ids,
        "account age (days)": age,
        "last login": np.datetime64("2024-06-30") - rng.integers(np.minimum(age, 90)),
        "average payment": rng.lognormal(np.where(is_fraud, 4.6, 4), 0.8).round(2),
        "card type": np.where(
            sample_flags(0.45, 0.1), "prepaid", rng.choice(["credit", "debit"], _ACCOUNT_COUNT)
        ),
        "email verified": np.where(sample_flags(0.5, 0.85), "yes", "no"),
        "device_id": [f"D{number:04}" for number in device],
        "status": np.where(rng.random(_ACCOUNT_COUNT) < 0.6, np.where(is_fraud, "fraud", "honest"), ""),
    }
    senders = np.repeat(np.arange(_ACCOUNT_COUNT), 3)
    is_within_ring = is_fraud[senders] & (rng.random(len(senders)) < 0.5)
    random_receivers = (senders + rng.integers(1, _ACCOUNT_COUNT, len(senders))) % _ACCOUNT_COUNT
    receivers = np.where(is_within_ring, rng.choice(np.flatnonzero(is_fraud), len(senders)), random_receivers)
    return pd.DataFrame(accounts), pd.DataFrame({"from_account": ids[senders], "to_account": ids[receivers]})
