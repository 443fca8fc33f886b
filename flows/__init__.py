"""Prefect flows, tasks and deployments: the only code that imports Prefect."""

import os

# Prefect reads these as it is imported. A value that is already in the environment stands.
PREFECT_DEFAULTS = {
    # An audit tool phones nobody.
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # The steps' progress is shown in the UI.
    "PREFECT_LOGGING_EXTRA_LOGGERS": "fairsoft",
    "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
}

os.environ.update(PREFECT_DEFAULTS | os.environ)
