"""What a repair changed for each kind of query, in each of its tests."""

import pandas as pd

from interp.paired import paired_effects


def effects_by_kind(results: pd.DataFrame) -> pd.DataFrame:
    """The table of `paired_effects` for each `test` and `kind`, corrected for a test's kinds."""
    tables = []
    for test, of_test in results.groupby("test", sort=False):
        for kind, rows in of_test.groupby("kind", sort=False):
            table = paired_effects(rows, families=of_test["kind"].nunique())
            tables.append(table.assign(test=test, kind=kind)[["test", "kind", *table]])
    return pd.concat(tables, ignore_index=True)
