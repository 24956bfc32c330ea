# Each instance is named for what happens to it. A series has a value each minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: circuit
    interval: 1m
    input_series:
      - series: nimbus_circuit_breaker_state{instance="well", nimbus_endpoint="billing"}
        values: 0x30
      - series: nimbus_circuit_breaker_state{instance="outage", nimbus_endpoint="billing"}
        values: 0x4 1x9 2x4 0x10
      - series: nimbus_circuit_breaker_transitions_total{instance="outage", nimbus_endpoint="billing", nimbus_circuit_breaker_from="Closed", nimbus_circuit_breaker_to="Open"}
        values: 0x4 1x25
      - series: nimbus_circuit_breaker_state{instance="blip", nimbus_endpoint="billing"}
        values: 0x30
      - series: nimbus_circuit_breaker_transitions_total{instance="blip", nimbus_endpoint="billing", nimbus_circuit_breaker_from="Closed", nimbus_circuit_breaker_to="Open"}
        values: 0x4 1x25
    alert_rule_test:
      - {eval_time: 4m, alertname: TripgateCircuitOpened}
      - eval_time: 6m
        alertname: TripgateCircuitOpened
        exp_alerts:
          - &outage
            exp_labels: {severity: critical, instance: outage, nimbus_endpoint: billing}
            exp_annotations:
              summary: The circuit of billing opened on outage
              description: &failing The handler's dependency is failing. `tripgate status` shows the last error.
          - exp_labels: {severity: critical, instance: blip, nimbus_endpoint: billing}
            exp_annotations: {summary: The circuit of billing opened on blip, description: *failing}
      - {eval_time: 17m, alertname: TripgateCircuitOpened, exp_alerts: [*outage]}
      - {eval_time: 21m, alertname: TripgateCircuitOpened}

  - name: a half-open circuit on a quiet queue
    interval: 1m
    input_series:
      - {series: 'nimbus_circuit_breaker_state{instance="mended", nimbus_endpoint="billing"}', values: 2x10}
      - {series: 'tripgate_circuit_state{instance="mended"}', values: 2x10}
      - {series: 'tripgate_idle{instance="mended"}', values: 1x10}
      - {series: 'tripgate_oldest_kept_age_seconds{instance="mended"}', values: 0x10}
      - {series: 'nimbus_circuit_breaker_state{instance="outage", nimbus_endpoint="billing"}', values: 2x10}
      - {series: 'tripgate_circuit_state{instance="outage"}', values: 2x10}
      - {series: 'tripgate_idle{instance="outage"}', values: 1x10}
      - {series: 'tripgate_oldest_kept_age_seconds{instance="outage"}', values: 60+60x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: TripgateCircuitOpened, exp_alerts: [*outage]}

  - name: dead letters
    interval: 1m
    input_series:
      - {series: 'tripgate_messages_settled_total{instance="many", outcome="completed"}', values: 0+90x20}
      - {series: 'tripgate_messages_settled_total{instance="many", outcome="rescheduled"}', values: 0+5000x20}
      - {series: 'tripgate_messages_settled_total{instance="many", outcome="dead_lettered"}', values: 0+10x20}
      - {series: 'tripgate_messages_settled_total{instance="busy", outcome="completed"}', values: 0+9000x20}
      - {series: 'tripgate_messages_settled_total{instance="busy", outcome="dead_lettered"}', values: 0+10x20}
      - {series: 'tripgate_messages_settled_total{instance="one", outcome="completed"}', values: 0x20}
      - {series: 'tripgate_messages_settled_total{instance="one", outcome="dead_lettered"}', values: 0x10 1x9}
    alert_rule_test:
      - eval_time: 20m
        alertname: TripgateDeadLetterRate
        exp_alerts:
          - exp_labels: {severity: warning, instance: many}
            exp_annotations:
              summary: many dead-letters 10% of its messages
              description: "`tripgate dlq list` counts them by reason."

  - name: stuck, and what only looks like it
    interval: 1m
    input_series:
      - {series: 'tripgate_messages_settled_total{instance="stuck", outcome="completed"}', values: 0+10x5 50x64}
      - {series: 'tripgate_idle{instance="stuck"}', values: 0x70}
      - {series: 'tripgate_paused{instance="stuck"}', values: 0x70}
      - {series: 'tripgate_ready{instance="stuck"}', values: 1x70}
      - {series: 'nimbus_circuit_breaker_state{instance="stuck", nimbus_endpoint="e"}', values: 0x70}

      - {series: 'tripgate_messages_settled_total{instance="busy", outcome="completed"}', values: 0+10x70}
      - {series: 'tripgate_idle{instance="busy"}', values: 0x70}
      - {series: 'tripgate_paused{instance="busy"}', values: 0x70}
      - {series: 'tripgate_ready{instance="busy"}', values: 1x9 0 1x59}
      - {series: 'nimbus_circuit_breaker_state{instance="busy", nimbus_endpoint="e"}', values: 0x70}

      - {series: 'tripgate_messages_settled_total{instance="idle", outcome="completed"}', values: 0x70}
      - {series: 'tripgate_idle{instance="idle"}', values: 1x70}
      - {series: 'tripgate_paused{instance="idle"}', values: 0x70}
      - {series: 'tripgate_ready{instance="idle"}', values: 1x70}
      - {series: 'nimbus_circuit_breaker_state{instance="idle", nimbus_endpoint="e"}', values: 0x70}

      - {series: 'tripgate_messages_settled_total{instance="paused", outcome="completed"}', values: 0x70}
      - {series: 'tripgate_idle{instance="paused"}', values: 0x70}
      - {series: 'tripgate_paused{instance="paused"}', values: 1x70}
      - {series: 'tripgate_ready{instance="paused"}', values: 1x70}
      - {series: 'nimbus_circuit_breaker_state{instance="paused", nimbus_endpoint="e"}', values: 0x70}

      - {series: 'tripgate_messages_settled_total{instance="cut", outcome="completed"}', values: 0x70}
      - {series: 'tripgate_idle{instance="cut"}', values: 0x70}
      - {series: 'tripgate_paused{instance="cut"}', values: 0x70}
      - {series: 'tripgate_ready{instance="cut"}', values: 1x4 0x65}
      - {series: 'nimbus_circuit_breaker_state{instance="cut", nimbus_endpoint="e"}', values: 0x70}

      - {series: 'tripgate_messages_settled_total{instance="session", outcome="completed"}', values: 0x70}
      - {series: 'tripgate_idle{instance="session"}', values: 0x70}
      - {series: 'tripgate_paused{instance="session"}', values: 0x70}
      - {series: 'tripgate_ready{instance="session"}', values: 1x70}
      - {series: 'tripgate_sessions_stuck{instance="session"}', values: 1x70}
      - {series: 'nimbus_circuit_breaker_state{instance="session", nimbus_endpoint="e"}', values: 0x70}

      - {series: 'tripgate_messages_settled_total{instance="open", outcome="completed"}', values: 0x70}
      - {series: 'tripgate_idle{instance="open"}', values: 0x70}
      - {series: 'tripgate_paused{instance="open"}', values: 0x70}
      - {series: 'tripgate_ready{instance="open"}', values: 1x70}
      - {series: 'nimbus_circuit_breaker_state{instance="open", nimbus_endpoint="e"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 13m, alertname: TripgateStuck}
      - eval_time: 16m
        alertname: TripgateStuck
        exp_alerts:
          - exp_labels: {severity: critical, instance: stuck}
            exp_annotations:
              summary: stuck is not idle, but has settled nothing for 10 minutes
              description: Look for a handler that hangs or throttles, or a full --max-buffer.
      - eval_time: 13m
        alertname: TripgateDisconnected
        exp_alerts:
          - exp_labels: {severity: critical, instance: cut}
            exp_annotations:
              summary: cut cannot receive from its broker
              description: "`tripgate status` shows the broker's last error."
      - {eval_time: 59m, alertname: TripgateLeftPaused}
      - eval_time: 61m
        alertname: TripgateLeftPaused
        exp_alerts:
          - exp_labels: {severity: warning, instance: paused}
            exp_annotations:
              summary: paused has been paused for an hour
              description: "`tripgate resume` ends the pause."

  - name: kept messages
    interval: 1m
    input_series:
      - {series: 'tripgate_messages_kept{instance="tenant", reason="partial_outage"}', values: 0+20x19 0x10}
      - {series: 'tripgate_messages_kept{instance="tenant", reason="throttled"}', values: 1x19 0x10}
      - {series: 'tripgate_oldest_kept_age_seconds{instance="tenant"}', values: 0+60x19 0x10}
      - {series: 'tripgate_sessions_stuck{instance="tenant"}', values: 0x30}

      - {series: 'tripgate_messages_kept{instance="session", reason="outage"}', values: 0x30}
      - {series: 'tripgate_messages_kept{instance="session", reason="unavailable"}', values: 1x19 0x10}
      - {series: 'tripgate_oldest_kept_age_seconds{instance="session"}', values: 0+60x19 0x10}
      - {series: 'tripgate_sessions_stuck{instance="session"}', values: 1x19 0x10}

      # Always some, but none for long.
      - {series: 'tripgate_messages_kept{instance="brief", reason="throttled"}', values: 50x30}
      - {series: 'tripgate_oldest_kept_age_seconds{instance="brief"}', values: 45x30}
      - {series: 'tripgate_sessions_stuck{instance="brief"}', values: 2x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: TripgateKeepingMessages}
      - {eval_time: 10m, alertname: TripgateSessionStuck}
      - eval_time: 11m
        alertname: TripgateKeepingMessages
        exp_alerts:
          - exp_labels: {severity: warning, instance: tenant, reason: partial_outage}
            exp_annotations:
              summary: "tenant has kept failing messages for over 10 minutes: partial_outage"
              description: &kept "`tripgate held` lists them. Mend the service, or end it with `tripgate give-up`."
          - exp_labels: {severity: warning, instance: session, reason: unavailable}
            exp_annotations:
              summary: "session has kept failing messages for over 10 minutes: unavailable"
              description: *kept
      - eval_time: 11m
        alertname: TripgateSessionStuck
        exp_alerts:
          - exp_labels: {severity: critical, instance: session}
            exp_annotations:
              summary: session has had a session stuck behind a kept message for over 10 minutes
              description: "`tripgate held` names it, and `tripgate give-up --session ID` lets it go on."
      - {eval_time: 20m, alertname: TripgateKeepingMessages}
      - {eval_time: 20m, alertname: TripgateSessionStuck}

  - name: token
    interval: 1m
    input_series:
      - {series: 'tripgate_token_expiry_timestamp_seconds{instance="renewed"}', values: 1200x9 4200x10}
      - {series: 'tripgate_token_expiry_timestamp_seconds{instance="stale"}', values: 1200x20}
    alert_rule_test:
      - {eval_time: 17m, alertname: TripgateTokenExpiring}
      - eval_time: 20m
        alertname: TripgateTokenExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: stale}
            exp_annotations:
              summary: The broker token of stale is not being renewed
              description: The log says why.

  - name: routes
    interval: 1m
    input_series:
      - {series: 'tripgate_ready{instance="estate", route="well"}', values: 1x30}
      - {series: 'tripgate_ready{instance="estate", route="orders"}', values: 0x30}
      - {series: 'tripgate_reload_failed{instance="estate"}', values: 0x4 1x9 0x10}
    alert_rule_test:
      - eval_time: 12m
        alertname: TripgateDisconnected
        exp_alerts:
          - exp_labels: {severity: critical, instance: estate, route: orders}
            exp_annotations:
              summary: Route orders on estate cannot receive from its broker
              description: "`tripgate status` shows the broker's last error."
      - eval_time: 12m
        alertname: TripgateReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: estate}
            exp_annotations:
              summary: estate has refused its routes file, and would not start with it
              description: "`tripgate status` gives the line at fault."
      - {eval_time: 17m, alertname: TripgateReloadFailed}

  - name: a blocked NimBus session
    interval: 1m
    input_series:
      - {series: 'tripgate_nimbus_sessions_blocked_total{instance="pod", nimbus_endpoint="billing"}', values: 0x9 1x90}
    alert_rule_test:
      - {eval_time: 9m, alertname: TripgateSessionBlocked}
      - eval_time: 11m
        alertname: TripgateSessionBlocked
        exp_alerts:
          - exp_labels: {severity: critical, instance: pod, nimbus_endpoint: billing}
            exp_annotations:
              summary: A session of billing was left to an operator by pod
              description: "`tripgate nimbus blocked` lists them. Resubmit or skip each event."
      - {eval_time: 80m, alertname: TripgateSessionBlocked}
