"""The one place that runs Great Expectations."""

import os
import sys
from collections.abc import Sequence

from pyspark.sql import DataFrame

from disco.errors import DiscoError

# GX imports Spark Connect if it can. That import warns about pandas, and under `python -c` ends the
# process with status 0. Spark Connect is not used here, so it is hidden while GX is imported.
_CONNECT = "pyspark.sql.connect"
sys.modules.setdefault(_CONNECT, None)  # type: ignore[arg-type]
try:
    import great_expectations as gx
    import great_expectations.expectations as gxe
    from great_expectations.data_context.types import base as project
    from great_expectations.expectations.expectation import Expectation
finally:
    if sys.modules[_CONNECT] is None:
        del sys.modules[_CONNECT]

__all__ = ["Expectation", "expectations_met", "gxe"]


def expectations_met(table: str, rows: DataFrame, expectations: Sequence[Expectation]) -> list[bool]:
    """Whether each expectation holds. Asking GX for no counts or examples lets it use one pass."""
    os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
    settings = project.DataContextConfig(
        store_backend_defaults=project.InMemoryStoreBackendDefaults(),
        progress_bars=project.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    asset = (
        gx.get_context(settings, mode="ephemeral")
        .data_sources.add_spark("prepared", persist=False)
        .add_dataframe_asset(table)
    )
    own_columns = rows.select(*sorted({getattr(e, "column", None) or rows.columns[0] for e in expectations}))
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": own_columns})
    # Results come back in another order.
    numbered = [e.copy(update={"meta": {"position": position}}) for position, e in enumerate(expectations)]
    verdicts = {}
    for result in batch.validate(gx.ExpectationSuite(table, numbered), result_format="BOOLEAN_ONLY").results:
        # An error comes back as a failed expectation, and must not pass for a fault in the data.
        errors = [result.exception_info, *result.exception_info.values()]
        if raised := [e for e in errors if isinstance(e, dict) and e.get("raised_exception")]:
            raise DiscoError(f"Checking the {table} table failed: {raised[0]['exception_message']}")
        assert result.expectation_config is not None
        verdicts[result.expectation_config.meta["position"]] = bool(result.success)
    return [verdicts[position] for position in range(len(expectations))]
