"""Results for people: figures, wording, the report and spreadsheets."""
