"""A generated shop: customers, products and dated orders, for forecasts that need no download."""

import numpy as np
import pandas as pd

_START = pd.Timestamp("2023-01-01")
_CATEGORIES = ("books", "coffee", "garden", "kitchen", "toys")
_PRODUCT_COUNT = 60


def generate_shop(customer_count: int = 2000, day_count: int = 900, seed: int = 0) -> dict[str, pd.DataFrame]:
    """Generate the tables `customers`, `products` and `orders`. None of the data is real.

    Each customer orders at a steady random rate from signing up until leaving. Members order more often and
    stay longer, and customers who are about to leave spend less and rate their orders lower. The columns
    `last_order_date` and `status` describe the last day, as they would in an export of a live database.

    Parameters
    ----------
    customer_count : int
        The number of customers. There are about 15 orders for each.
    day_count : int
        The length of the history, from 1 January 2023.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    dict of str to pandas.DataFrame
        The tables by name, as `ncore.forecast` takes them.

    Examples
    --------
    >>> list(generate_shop(100))
    ['customers', 'products', 'orders']
    """
    random = np.random.default_rng(seed)
    is_member = random.random(customer_count) < 0.25
    signup_days = random.uniform(0, 0.95 * day_count, customer_count).round()
    leave_days = signup_days + random.exponential(np.where(is_member, 900, 400))
    active_days = np.minimum(leave_days, day_count) - signup_days
    daily_rates = random.gamma(2, np.where(is_member, 0.04, 0.022))
    buyers = np.arange(customer_count).repeat(random.poisson(daily_rates * active_days))
    days = signup_days[buyers] + random.random(len(buyers)) * active_days[buyers]
    order = np.argsort(days)
    buyers, days = buyers[order], days[order]
    discontent = np.exp((days - leave_days[buyers]) / 60)
    prices = random.lognormal(3.4, 0.6, _PRODUCT_COUNT).round(2)
    products = random.integers(_PRODUCT_COUNT, size=len(buyers))
    quantities = 1 + random.poisson(1.2 * (1 - discontent))
    orders = pd.DataFrame(
        {
            "order_id": np.arange(1, len(buyers) + 1),
            "customer_id": buyers + 1,
            "product_id": products + 1,
            "ordered_at": _START + pd.to_timedelta((days * 86_400).round(), "s"),
            "amount": (prices[products] * quantities).round(2),
            "channel": pd.Categorical.from_codes(
                random.integers(3, size=len(buyers)), ["app", "store", "web"]
            ),
            "rating": random.normal(4.3 - 1.5 * discontent, 0.8).round().clip(1, 5),
        }
    )
    customer_ids = np.arange(1, customer_count + 1)
    customers = pd.DataFrame(
        {
            "customer_id": customer_ids,
            "signup_date": _START + pd.to_timedelta(signup_days, "D"),
            "plan": np.where(is_member, "member", "guest"),
            "region": random.choice(["east", "north", "south", "west"], customer_count),
            "last_order_date": orders.groupby("customer_id")["ordered_at"]
            .max()
            .reindex(customer_ids)
            .to_numpy(),
            "status": np.where(leave_days < day_count, "closed", "open"),
        }
    )
    categories = np.resize(_CATEGORIES, _PRODUCT_COUNT)
    catalogue = pd.DataFrame(
        {"product_id": np.arange(1, _PRODUCT_COUNT + 1), "category": categories, "price": prices}
    )
    return {"customers": customers, "products": catalogue, "orders": orders}
