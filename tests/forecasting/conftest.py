import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.data.shop import generate_shop


@pytest.fixture(scope="session")
def shop():
    return generate_shop(500)


@pytest.fixture(scope="session")
def shop_forecast(shop):
    return ncore.forecast(
        shop, entity="customers", event="orders", horizon="90d", as_of="2025-01-01", refine=False
    )


@pytest.fixture(scope="session")
def make_ratings():
    """Return a function that generates users who rate each other. Bad users mostly rate each other."""

    def generate_ratings(seed, user_count=40, rating_count=600):
        random = np.random.default_rng(seed)
        raters = random.integers(user_count, size=rating_count)
        rated = (raters + 4 * random.integers(1, user_count // 4, rating_count)) % user_count
        is_negative = random.random(rating_count) < np.where(rated % 4 == 0, 0.6, 0.05)
        ratings = pd.DataFrame(
            {
                "from_user_id": [f"u{user}" for user in raters],
                "to_user_id": [f"u{user}" for user in rated],
                "rated_at": pd.Timestamp("2024")
                + pd.to_timedelta(random.integers(300, size=rating_count), "D"),
                "rating": random.integers(1, 10, rating_count) * np.where(is_negative, -1.5, 1.5),
                "topic": random.choice(["goods", "money", "service"], rating_count),
            }
        )
        return {
            "users": pd.DataFrame({"user_id": [f"u{user}" for user in range(user_count)]}),
            "ratings": ratings,
        }

    return generate_ratings
