# An OpenTelemetry Collector (contrib) that forwards tripgate's log and metrics to Application Insights.
# Neither this nor the Kusto queries at its end have been run against Azure.
receivers:
  prometheus:
    config:
      scrape_configs:
        - {job_name: tripgate, scrape_interval: 30s, static_configs: [{targets: ["localhost:9464"]}]}
  filelog:
    include: [/var/log/tripgate/*.log]  # standard error
    operators:
      - {type: json_parser, severity: {parse_from: attributes.level}}
      - {type: move, from: attributes.message, to: body}
processors:
  cumulativetodelta: {}  # so that sum(value) counts events
exporters:
  azuremonitor:
    connection_string: ${env:APPLICATIONINSIGHTS_CONNECTION_STRING}
service:
  pipelines:
    metrics: {receivers: [prometheus], processors: [cumulativetodelta], exporters: [azuremonitor]}
    logs: {receivers: [filelog], exporters: [azuremonitor]}

# // Circuit openings
# traces
# | where message contains "Circuit breaker is open"
# | summarize openings = count() by bin(timestamp, 5m)
#
# // The dead-letter trend
# customMetrics
# | where name startswith "tripgate_messages_settled" and customDimensions.outcome == "dead_lettered"
# | summarize dead_letters = sum(value) by bin(timestamp, 1h)
# | render timechart
