"""`check`: will every row of a dataset train?"""
