{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tripgate.metadata" (list . .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tripgate.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: tripgate
      interval: {{ toJson .Values.podMonitor.interval }}
{{- else if or .Values.alerts.enabled .Values.keda.enabled }}
{{- fail "alerts and keda read the metrics that the PodMonitor gathers: set podMonitor.enabled" }}
{{- end }}
