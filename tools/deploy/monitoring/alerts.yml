# Prometheus alert rules for tripgate. After a change: promtool test rules alerts_test.yml
# Every rule keeps the label `route`, so each route alerts by itself.
groups:
  - name: tripgate
    rules:
      # The transitions catch an opening that was over between two scrapes. A circuit that is half-open
      # with nothing to do only lacks the messages whose success would close it.
      - alert: TripgateCircuitOpened
        expr: >
          (
            nimbus_circuit_breaker_state > 0
            unless ignoring (nimbus_endpoint) (
              tripgate_circuit_state == 2 and tripgate_idle == 1 and tripgate_oldest_kept_age_seconds == 0
            )
          )
          or sum without (nimbus_circuit_breaker_from, nimbus_circuit_breaker_to) (
            increase(nimbus_circuit_breaker_transitions_total{nimbus_circuit_breaker_to="Open"}[5m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: The circuit of {{ $labels.nimbus_endpoint }} opened on {{ $labels.instance }}
          description: The handler's dependency is failing. `tripgate status` shows the last error.

      - alert: TripgateDeadLetterRate
        expr: >
          sum without (outcome) (increase(tripgate_messages_settled_total{outcome="dead_lettered"}[15m]))
          / sum without (outcome) (increase(tripgate_messages_settled_total{outcome!="rescheduled"}[15m]))
          > 0.01
          and sum without (outcome) (
            increase(tripgate_messages_settled_total{outcome="dead_lettered"}[15m])
          ) >= 5
        labels:
          severity: warning
        annotations:
          summary: "{{ with $labels.route }}Route {{ . }} on {{ end }}{{ $labels.instance }} dead-letters {{ $value | humanizePercentage }} of its messages"
          description: "`tripgate dlq list` counts them by reason."

      # It settles nothing, and an empty queue, a pause, the circuit or the link is not the reason.
      # Nor is a stuck session, which has its own alert.
      - alert: TripgateStuck
        expr: >
          sum without (outcome) (increase(tripgate_messages_settled_total[5m])) == 0
          and tripgate_idle == 0
          and tripgate_paused == 0
          and tripgate_ready == 1
          and ignoring (nimbus_endpoint) nimbus_circuit_breaker_state == 0
          unless tripgate_sessions_stuck > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ with $labels.route }}Route {{ . }} on {{ end }}{{ $labels.instance }} is not idle, but has settled nothing for 10 minutes"
          description: Look for a handler that hangs or throttles, or a full --max-buffer.

      # One alert for each route, labelled with the commonest reason of late.
      - alert: TripgateKeepingMessages
        expr: >
          topk without (reason) (1, max_over_time(tripgate_messages_kept[10m]))
          and ignoring (reason) tripgate_oldest_kept_age_seconds > 600
        labels:
          severity: warning
        annotations:
          summary: "{{ with $labels.route }}Route {{ . }} on {{ end }}{{ $labels.instance }} has kept failing messages for over 10 minutes: {{ $labels.reason }}"
          description: "`tripgate held` lists them. Mend the service, or end it with `tripgate give-up`."

      - alert: TripgateSessionStuck
        expr: tripgate_sessions_stuck > 0 and tripgate_oldest_kept_age_seconds > 600
        labels:
          severity: critical
        annotations:
          summary: "{{ with $labels.route }}Route {{ . }} on {{ end }}{{ $labels.instance }} has had a session stuck behind a kept message for over 10 minutes"
          description: "`tripgate held` names it, and `tripgate give-up --session ID` lets it go on."

      # Only the broker knows whether it is still blocked, so this ends by itself after an hour.
      - alert: TripgateSessionBlocked
        expr: increase(tripgate_nimbus_sessions_blocked_total[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: A session of {{ $labels.nimbus_endpoint }} was left to an operator by {{ $labels.instance }}
          description: "`tripgate nimbus blocked` lists them. Resubmit or skip each event."

      - alert: TripgateDisconnected
        expr: avg_over_time(tripgate_ready[5m]) < 0.5
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ with $labels.route }}Route {{ . }} on {{ end }}{{ $labels.instance }} cannot receive from its broker"
          description: "`tripgate status` shows the broker's last error."

      - alert: TripgateLeftPaused
        expr: tripgate_paused == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ with $labels.route }}Route {{ . }} on {{ end }}{{ $labels.instance }} has been paused for an hour"
          description: "`tripgate resume` ends the pause."

      - alert: TripgateReloadFailed
        expr: tripgate_reload_failed == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has refused its routes file, and would not start with it"
          description: "`tripgate status` gives the line at fault."

      # Tokens are renewed with ten minutes, or half their life, to spare.
      - alert: TripgateTokenExpiring
        expr: tripgate_token_expiry_timestamp_seconds - time() < 120
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The broker token of {{ $labels.instance }} is not being renewed
          description: The log says why.
