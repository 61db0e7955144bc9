telemetry_sources = files('counters.c', 'log.c', 'record.c')
