"""The measurements of the `speed` suite. Each maps a seed to table rows, {row: {column: number}}."""
