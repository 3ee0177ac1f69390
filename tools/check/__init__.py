"""`check`: will every row of a dataset train? `verdicts.py` has the whole flow."""
