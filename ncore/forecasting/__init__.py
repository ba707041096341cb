"""Forecasts from dated tables: labels from events, point-in-time features and a backtest."""
