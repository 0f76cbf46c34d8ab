"""The largest and smallest inputs that are accepted. Anything past them is refused before work starts."""

MAX_ARMS = 100
MAX_FEATURES = 2_000
MAX_CATEGORY_LEVELS = 100_000
MIN_ROWS_PER_ARM = 20
DOSE_MARGIN = 0.1  # beyond the logged doses, as a share of their range
MAX_GROUPS = 1_000  # with a total of their own
MAX_CAPPED_OFFERS = 10  # in `max_users`
MAX_GUARDRAILS = 10
