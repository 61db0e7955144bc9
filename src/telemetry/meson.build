telemetry_sources = []
