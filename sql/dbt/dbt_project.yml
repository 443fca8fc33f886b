name: fairsoft
config-version: 2

vars:
  # An audit that could not be judged has not passed.
  fairsoft_failing_verdicts: ["fail", "insufficient data"]
